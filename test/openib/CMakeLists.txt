if(NOT DAPL_BUILD_OPENIB)
    return()
endif()

add_library(verbs_shim SHARED shim/data_path.cpp shim/device.cpp shim/events.cpp shim/memory.cpp shim/profiles.cpp
    shim/queue_model.cpp shim/queues.cpp shim/rdma_cm.cpp shim/record.cpp)
# Its model of the queues runs for every post and poll, in an emulated guest.
set_source_files_properties(shim/data_path.cpp shim/queue_model.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(verbs_shim PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(verbs_shim PRIVATE PkgConfig::VERBS ${CMAKE_DL_LIBS})

# In a folder of its own, so that only the tests that ask for it find it.
add_library(hns_stand_in SHARED hns_stand_in.cpp hns_abi_check.cpp)
target_include_directories(hns_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hns_stand_in PRIVATE PkgConfig::VERBS)
# Its two files declare the same functions differently.
set_target_properties(hns_stand_in PROPERTIES OUTPUT_NAME hns SOVERSION 1 UNITY_BUILD OFF
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hns)

add_library(verbs_rig STATIC rig.cpp)
target_link_libraries(verbs_rig PUBLIC dapl_tools_common)

add_library(verbs_scenarios OBJECT scenarios.cpp)
target_link_libraries(verbs_scenarios PUBLIC verbs_rig dapl_catch Threads::Threads)

add_executable(siw_driver_test qualifier_test.cpp siw_test.cpp)
target_link_libraries(siw_driver_test PRIVATE verbs_scenarios)
add_dependencies(siw_driver_test daplopenib)
dapl_verbs_test(openib.siw GUEST siw COMMAND $<TARGET_FILE:siw_driver_test>)

add_executable(openib_test connect_test.cpp data_path_test.cpp device_test.cpp driver_test.cpp fault_test.cpp
    qualifier_test.cpp resize_test.cpp route_test.cpp)
target_link_libraries(openib_test PRIVATE verbs_shim verbs_scenarios)
add_dependencies(openib_test daplopenib hns_stand_in)
if(DAPL_STATIC_CXX_RUNTIME)
    set_property(SOURCE data_path_test.cpp PROPERTY COMPILE_DEFINITIONS DAPL_STATIC_CXX_RUNTIME)
endif()

set(test $<TARGET_FILE:openib_test>)
dapl_verbs_test(openib.resize-under-traffic COMMAND ${test} [any-device])
set(subjects resize connect qualifiers device drivers routes data-path fault credentials each-call)
# This one forbids system calls, and the thread sanitizer makes its own.
if(DAPL_SANITIZE MATCHES thread)
    list(REMOVE_ITEM subjects data-path)
endif()
foreach(subject IN LISTS subjects)
    dapl_verbs_test(openib.${subject} GUEST_ONLY COMMAND ${test} [${subject}])
endforeach()
dapl_verbs_test(openib.hns GUEST_ONLY ENV LD_LIBRARY_PATH=${DAPL_LIB_DIR}:$<TARGET_FILE_DIR:hns_stand_in>
    COMMAND ${test} [hns])
set(with_spare_device ${CMAKE_CURRENT_SOURCE_DIR}/with-spare-device)
foreach(subject new-address port-flap removal)
    dapl_verbs_test(openib.${subject} GUEST_ONLY COMMAND ${with_spare_device} ${test} [${subject}])
endforeach()
# On Linux 6.1, rdma_destroy_id can hang in the kernel after a disconnect through an interface that is down.
dapl_verbs_test(openib.port-down GUEST softroce-6.12 COMMAND ${with_spare_device} ${test} [port-down])
dapl_verbs_test(openib.trace GUEST_ONLY COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/trace ${test})

if(TARGET dat-conform)
    foreach(profile mlx4 hns-hip08 hns bnxt_re irdma cxgb4 qedr)
        dapl_verbs_test(openib.profile-${profile} GUEST_ONLY TIMEOUT 900 LABELS conform
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under-profile
                $<TARGET_FILE:dat-conform> $<TARGET_FILE:verbs_shim> ${profile})
    endforeach()
endif()
