# The libraries, headers and tools install themselves. This adds what other builds and package managers need.

# For add_subdirectory and FetchContent: the names of the installed package, which also build the providers.
foreach(library dat2 dat)
    add_library(dapl_ng_${library} INTERFACE)
    target_link_libraries(dapl_ng_${library} INTERFACE ${library})
    foreach(provider daplsoft daplopenib daplofa daploscm daploucm)
        if(TARGET ${provider})
            add_dependencies(dapl_ng_${library} ${provider})
        endif()
    endforeach()
    add_library(dapl-ng::${library} ALIAS dapl_ng_${library})
endforeach()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dapl-ng)
install(EXPORT dapl-ng-targets FILE dapl-ng-config.cmake NAMESPACE dapl-ng:: DESTINATION ${package_dir}
    COMPONENT development)
write_basic_package_version_file(dapl-ng-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dapl-ng-config-version.cmake DESTINATION ${package_dir} COMPONENT development)

# Paths are relative to the file, so that the installation can be moved.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(dapl_pkg_config name library dat_version)
    configure_file(dat.pc.in ${name}.pc @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)
endfunction()
dapl_pkg_config(dapl-ng dat2 2.0)
dapl_pkg_config(dat2 dat2 2.0)
dapl_pkg_config(dat dat 1.2)

install(FILES dat.conf.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5 COMPONENT runtime)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE dat.conf.example DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/dapl-ng
    COMPONENT runtime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/dapl-ng
    COMPONENT runtime)

# The packages displace OFED's, which would be unsafe without the verbs provider.
if(PROJECT_IS_TOP_LEVEL AND DAPL_BUILD_OPENIB)
    include(debian.cmake)
endif()
