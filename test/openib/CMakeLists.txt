if(NOT DAPL_BUILD_OPENIB)
    return()
endif()

add_library(verbs_shim SHARED shim.cpp)
target_include_directories(verbs_shim PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(verbs_shim PRIVATE PkgConfig::VERBS ${CMAKE_DL_LIBS})

# In a folder of its own, so that only the tests that ask for it find it.
add_library(hns_stand_in SHARED hns_stand_in.cpp hns_abi_check.cpp)
target_include_directories(hns_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hns_stand_in PRIVATE PkgConfig::VERBS)
set_target_properties(hns_stand_in PROPERTIES OUTPUT_NAME hns SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hns)

add_library(verbs_rig STATIC rig.cpp)
target_link_libraries(verbs_rig PUBLIC dapl_tools_common)

add_executable(openib_test data_path_test.cpp device_test.cpp fault_test.cpp resize_test.cpp)
target_link_libraries(openib_test PRIVATE verbs_shim verbs_rig dapl_catch Threads::Threads)
add_dependencies(openib_test daplopenib hns_stand_in)

set(test $<TARGET_FILE:openib_test>)
dapl_verbs_test(openib.resize-under-traffic COMMAND ${test} [any-device])
foreach(subject resize device data-path fault credentials each-call)
    dapl_verbs_test(openib.${subject} GUEST_ONLY COMMAND ${test} [${subject}])
endforeach()
dapl_verbs_test(openib.hns GUEST_ONLY ENV LD_LIBRARY_PATH=${DAPL_LIB_DIR}:$<TARGET_FILE_DIR:hns_stand_in>
    COMMAND ${test} [hns])
foreach(subject port-down removal)
    dapl_verbs_test(openib.${subject} GUEST_ONLY
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-spare-device ${test} [${subject}])
endforeach()
dapl_verbs_test(openib.trace GUEST_ONLY COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/trace ${test})
