# Debian's unmodified dtest and dapltest programs on our libraries. They cannot load a sanitized build.
if(DAPL_SANITIZE)
    return()
endif()

set(suite ${DAPL_HARNESS}/legacy-suite)
set(unprivileged ${CMAKE_CURRENT_SOURCE_DIR}/unprivileged)
set(patience LEGACY_SUITE_TIMEOUT=120)

foreach(link IN LISTS DAPL_SOFT_LINKS)
    dapl_host_test(legacy.soft-${link} OFED ENV DAPL_SOFT_LINK=${link} ${patience}
        COMMAND ${unprivileged} ${suite} soft 127.0.0.1)
endforeach()
dapl_host_test(legacy.soft OFED ENV ${patience} COMMAND ${suite} soft 127.0.0.1)
dapl_host_test(legacy.two-hosts OFED COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two-hosts)

# The adapter's name is known only where the test runs. Between them, these two are root and not root.
set(on_adapter ${CMAKE_CURRENT_SOURCE_DIR}/on-adapter)
dapl_sample(cases dtest-cno dtest-immediate srq-on ext-atomics trans-validate perf-read limits func-memory func-query)
dapl_verbs_test(legacy.openib OFED TIMEOUT 900 ENV ${patience} COMMAND ${on_adapter} ${unprivileged} ${suite} IA ${cases})
dapl_sample(cases dtest-wait cm-listeners cm-ud trans-rsp)
dapl_verbs_test(legacy.openib-socket OFED TIMEOUT 900 ENV ${patience} COMMAND ${on_adapter} ${suite} IAs ${cases})

set(cases dtest-wait cm-listeners srq-on trans-validate trans-rsp)
if(DAPL_SOAK_TESTS)
    # The other cases need what Soft-iWARP lacks: immediate data, datagrams, atomics or, for func-query, windows.
    list(APPEND cases dtest-poll dtest-cno dtest-sizes cm-many srq-off ext-query trans-poll trans-threads perf-write
        perf-read limits func-ia func-endpoint func-pz func-memory func-wait)
endif()
dapl_verbs_test(legacy.siw OFED GUEST siw TIMEOUT 900 ENV ${patience} LEGACY_SUITE_READ_SEGMENTS=1
    COMMAND ${on_adapter} ${unprivileged} ${suite} IA ${cases})

if(DAPL_SOAK_TESTS AND DAPL_BUILD_OPENIB)
    dapl_verbs_test(legacy.openib-socket-unprivileged OFED TIMEOUT 900 LABELS soak ENV ${patience}
        COMMAND ${on_adapter} ${unprivileged} ${suite} IAs)
    # Those that Soft-iWARP lacks, but not func-query, which makes an RMR and so needs windows.
    list(APPEND cases dtest-immediate dtest-large cm-ud srq-ud ext-atomics ext-ud)
    dapl_verbs_test(legacy.openib-like-hns OFED GUEST_ONLY TIMEOUT 900 LABELS soak
        ENV ${patience} LD_PRELOAD=$<TARGET_FILE:verbs_shim> VERBS_SHIM=no-resize,no-wr-calls,no-windows
        COMMAND ${on_adapter} ${suite} IA ${cases})
endif()
