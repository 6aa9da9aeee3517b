# The program exports its own syscall(), through which the provider makes its cross-memory copies.
add_executable(soft_test adapter_test.cpp link_test.cpp mapped_region_test.cpp process_test.cpp ends.cpp
    ../openib/rig.cpp)
target_link_libraries(soft_test PRIVATE dapl_tools_common dapl_catch Threads::Threads)
set_target_properties(soft_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(soft_test daplsoft)

# The tests read the log of errors (1) and of connections (8).
foreach(subject adapter link mapped process)
    dapl_host_test(soft.${subject}
        ENV DAPL_DBG_TYPE=9 DAT_OVERRIDE=${CMAKE_CURRENT_SOURCE_DIR}/dat.conf
        COMMAND $<TARGET_FILE:soft_test> [${subject}])
endforeach()

add_executable(soft_parts_test parts_test.cpp ${PROJECT_SOURCE_DIR}/provider_soft/shm/bulk_pool.cpp)
target_link_libraries(soft_parts_test PRIVATE dapl_transport dapl_catch)
dapl_host_test(soft.parts COMMAND $<TARGET_FILE:soft_parts_test>)

add_executable(soft_protocol_test protocol_test.cpp)
target_link_libraries(soft_protocol_test PRIVATE dapl_soft_links)
set_target_properties(soft_protocol_test PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${DAPL_LTO})
dapl_property_test(soft.protocol soft_protocol_test 200)

# dat-conform's runner with other checks.
add_executable(dat-soft attributes.cpp life.cpp neighbours.cpp promises.cpp restricted.cpp stalls.cpp wire.cpp)
target_link_libraries(dat-soft PRIVATE dat_conform_runner dat_test_setting)
add_dependencies(dat-soft daplsoft)
set(run COMMAND ${PROJECT_SOURCE_DIR}/test/reliability/run $<TARGET_FILE:dat-soft>)
foreach(link IN LISTS DAPL_SOFT_LINKS)
    dapl_host_test(soft.life-${link} ENV DAPL_TEST_IA=soft DAPL_SOFT_LINK=${link} ${run} life)
    dapl_host_test(soft.neighbours-${link} ENV DAPL_TEST_IA=soft DAPL_SOFT_LINK=${link} ${run} neighbour promise)
endforeach()
foreach(subject attribute remains restricted stall wire)
    dapl_host_test(soft.${subject} ENV DAPL_TEST_IA=soft ${run} ${subject})
endforeach()
dapl_verbs_test(soft.realtime GUEST_ONLY ENV DAPL_TEST_IA=soft ${run} realtime)

dapl_host_test(soft.adapter-old-kernel ENV DAPL_DBG_TYPE=9 DAT_OVERRIDE=${CMAKE_CURRENT_SOURCE_DIR}/dat.conf
    COMMAND $<TARGET_FILE:old-kernel> $<TARGET_FILE:soft_test> "Memory that the processor cannot use*")
