# `cpack` in the build folder makes one .deb for each install component.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The dapl-ng project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${DAPL_LIB_DIR})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# Debian's libdapl2 has the same sonames, so the two must never be installed together. Providing it keeps its
# users, such as dapl2-utils, installed. /etc/dat.conf is not shipped: a site's file outlives the exchange.
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME libdapl-ng)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The DAT 2.0 and 1.2 libraries and their providers, in place of OFED DAPL.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_PROVIDES "libdapl2 (= 2.1.10.1+ng)")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_CONFLICTS libdapl2)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_REPLACES libdapl2)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS ibverbs-providers)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libdapl-ng-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "Headers, pkg-config files and the CMake package.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_PROVIDES libdapl-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_CONFLICTS libdapl-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_REPLACES libdapl-dev)

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME dapl-ng-tools)
set(CPACK_DEBIAN_TOOLS_PACKAGE_SECTION net)
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "dat-info, dat-conform and dat-perf.")

set(CPACK_DEBIAN_OPENMPI_PACKAGE_NAME dapl-ng-openmpi)
set(CPACK_DEBIAN_OPENMPI_PACKAGE_SECTION net)
set(CPACK_DEBIAN_OPENMPI_DESCRIPTION "The DAT transport for Open MPI.")
set(CPACK_DEBIAN_OPENMPI_PACKAGE_DEPENDS openmpi-bin)

foreach(component DEVELOPMENT TOOLS OPENMPI)
    set(CPACK_COMPONENT_${component}_DEPENDS runtime)
endforeach()

include(CPack)
