# Tests on a verbs device: Soft-RoCE in a guest, or the adapter that DAPL_TEST_IA and DAPL_TEST_ADDRESS name when
# ctest runs. Those that can only run in a guest have a second one, so that two can run at once.
if(DAPL_BUILD_OPENIB)
    foreach(guest softroce softroce-only)
        set(state ${PROJECT_BINARY_DIR}/test/${guest})
        add_test(NAME ${guest}.start COMMAND ${DAPL_HARNESS}/softroce --start ${state})
        add_test(NAME ${guest}.stop COMMAND ${DAPL_HARNESS}/softroce --stop ${state})
        set_tests_properties(${guest}.start PROPERTIES FIXTURES_SETUP ${guest} TIMEOUT 900 LABELS verbs)
        set_tests_properties(${guest}.stop PROPERTIES FIXTURES_CLEANUP ${guest} TIMEOUT 60 LABELS verbs)
    endforeach()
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
    set(guest softroce)
    if(arg_GUEST_ONLY)
        set(guest softroce-only)
        list(APPEND settings DAPL_TEST_IA= DAPL_TEST_ADDRESS=)
    endif()
    add_test(NAME ${name} COMMAND env ${settings} ${DAPL_HARNESS}/softroce --run ${PROJECT_BINARY_DIR}/test/${guest}
        env LD_LIBRARY_PATH=${DAPL_LIB_DIR} ${arg_ENV} ${arg_COMMAND})
    # The harness enforces the limit and explains it; CTest's own also allows for a new boot.
    math(EXPR outer_limit "${arg_TIMEOUT} + 300")
    set_tests_properties(${name} PROPERTIES TIMEOUT ${outer_limit} LABELS "verbs;${arg_LABELS}"
        FIXTURES_REQUIRED ${guest} RESOURCE_LOCK ${guest})
endfunction()
