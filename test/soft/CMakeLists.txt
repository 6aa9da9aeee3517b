# The program exports its own syscall(), through which the provider makes its cross-memory copies.
add_executable(soft_test adapter_test.cpp link_test.cpp process_test.cpp ends.cpp ../openib/rig.cpp)
target_link_libraries(soft_test PRIVATE dapl_tools_common dapl_catch Threads::Threads)
set_target_properties(soft_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(soft_test daplsoft)

# The tests read the log of errors (1) and of connections (8).
foreach(subject adapter link process)
    dapl_host_test(soft.${subject}
        ENV DAPL_DBG_TYPE=9 DAT_OVERRIDE=${CMAKE_CURRENT_SOURCE_DIR}/dat.conf
        COMMAND $<TARGET_FILE:soft_test> [${subject}])
endforeach()
