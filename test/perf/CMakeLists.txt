add_executable(perf_protocol_test protocol_test.cpp ../fuzz/dat_perf_protocol.cpp)
target_link_libraries(perf_protocol_test PRIVATE dat_perf_protocol dapl_tools_common dapl_catch)
dapl_host_test(perf.protocol COMMAND $<TARGET_FILE:perf_protocol_test>)

add_library(perf_corrupt MODULE corrupt.c)
target_link_libraries(perf_corrupt PRIVATE dat_headers ${CMAKE_DL_LIBS})

add_library(perf_stand_in_cuda MODULE stand_in_cuda.c)
set_target_properties(perf_stand_in_cuda PROPERTIES
    OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda)

set(run ${CMAKE_CURRENT_SOURCE_DIR}/cases $<TARGET_FILE:dat-perf>)
foreach(link IN LISTS DAPL_SOFT_LINKS)
    dapl_host_test(perf.${link} ENV DAPL_SOFT_LINK=${link} COMMAND ${run} soft)
endforeach()
foreach(case output refusals two-hosts lost-peer bench-table)
    dapl_host_test(perf.${case} COMMAND ${run} ${case})
endforeach()
dapl_host_test(perf.corruption COMMAND ${run} corruption $<TARGET_FILE:perf_corrupt>)

dapl_verbs_test(perf.openib COMMAND ${run} openib)
foreach(method rdma socket)
    dapl_verbs_test(perf.gids-${method} GUEST_ONLY COMMAND ${run} gids ${method})
endforeach()
dapl_verbs_test(perf.gpu GUEST_ONLY COMMAND ${run} gpu $<TARGET_FILE_DIR:perf_stand_in_cuda> $<TARGET_FILE:verbs_shim>)
dapl_verbs_test(perf.congestion GUEST_ONLY COMMAND ${run} congestion $<TARGET_FILE_DIR:hns_stand_in>)
