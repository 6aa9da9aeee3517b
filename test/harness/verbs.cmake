# Tests on a verbs device. They share one Soft-RoCE guest, or use the adapter that DAPL_TEST_IA and
# DAPL_TEST_ADDRESS name when ctest runs.
set(DAPL_GUEST_STATE ${PROJECT_BINARY_DIR}/test/guest)

if(DAPL_BUILD_OPENIB)
    add_test(NAME softroce.start COMMAND ${DAPL_HARNESS}/softroce --start ${DAPL_GUEST_STATE})
    add_test(NAME softroce.stop COMMAND ${DAPL_HARNESS}/softroce --stop ${DAPL_GUEST_STATE})
    set_tests_properties(softroce.start PROPERTIES FIXTURES_SETUP softroce TIMEOUT 900 LABELS verbs)
    set_tests_properties(softroce.stop PROPERTIES FIXTURES_CLEANUP softroce TIMEOUT 60 LABELS verbs)
endif()

# dapl_verbs_test(name [GUEST_ONLY] [TIMEOUT seconds] [LABELS label...] [ENV name=value...] COMMAND word...)
# The command finds the adapter in $DAPL_TEST_IA and its address in $DAPL_TEST_ADDRESS. A GUEST_ONLY test
# changes the machine or relies on Soft-RoCE, so it runs in the guest even if a real adapter is named.
function(dapl_verbs_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "GUEST_ONLY" "TIMEOUT" "LABELS;ENV;COMMAND")
    if(NOT DAPL_BUILD_OPENIB)
        return()
    endif()
    if(NOT arg_TIMEOUT)
        set(arg_TIMEOUT 300)
    endif()
    set(settings SOFTROCE_TIMEOUT=${arg_TIMEOUT})
    if(arg_GUEST_ONLY)
        list(APPEND settings DAPL_TEST_IA= DAPL_TEST_ADDRESS=)
    endif()
    add_test(NAME ${name} COMMAND env ${settings} ${DAPL_HARNESS}/softroce --run ${DAPL_GUEST_STATE}
        env LD_LIBRARY_PATH=${DAPL_LIB_DIR} ${arg_ENV} ${arg_COMMAND})
    # The harness enforces the limit and explains it; CTest's own also allows for a new boot.
    math(EXPR outer_limit "${arg_TIMEOUT} + 300")
    set_tests_properties(${name} PROPERTIES TIMEOUT ${outer_limit} LABELS "verbs;${arg_LABELS}"
        FIXTURES_REQUIRED softroce RESOURCE_LOCK verbs_device)
endfunction()
