if(NOT DAPL_BUILD_TOOLS)
    return()
endif()
set(settings CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE=${CMAKE_COMMAND} CPACK=${CMAKE_CPACK_COMMAND}
    LIBDIR=${CMAKE_INSTALL_LIBDIR})
# A sanitized build is not one that anybody installs.
if(NOT DAPL_SANITIZE)
    foreach(way install fetch deb)
        dapl_host_test(packaging-${way} TIMEOUT 900 ENV ${settings}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-packaging ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    endforeach()
    # Both write the install manifest of the build folder.
    set_tests_properties(packaging-install packaging-deb PROPERTIES RESOURCE_LOCK install_manifest)
endif()
