# Compiler settings and output folders shared by every target.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The build type is the enclosing project's to choose. If it chooses none, the library is still optimised.
add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")
add_link_options($<$<CONFIG:>:-O2>)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The build tree has the shape of an installation: the registry finds providers beside itself.
set(DAPL_LIB_DIR ${PROJECT_BINARY_DIR}/lib)
set(DAPL_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${DAPL_LIB_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${DAPL_BIN_DIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_UNITY_BUILD)
    # GCC takes the sources that a unity file includes for headers, where an unnamed namespace would be a mistake.
    add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^13\\.")
    # That release alone gives this warning for a span that a temporary has returned.
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 14)
    # Where these inline the operator new of an Asio coroutine's frame and not its operator delete, they see a mismatch.
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-mismatched-new-delete>)
endif()
if(DAPL_WERROR)
    add_compile_options(-Werror)
endif()
if(DAPL_SANITIZE)
    # C callers may pass any value for a DAT enumeration, and get an error code rather than a report.
    # The vptr check needs a pipe, and so reports sound objects in the tests that run out of descriptors.
    add_compile_options(-fsanitize=${DAPL_SANITIZE} -fno-sanitize=enum,vptr -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${DAPL_SANITIZE})
    # Assertions are on wherever a sanitizer is, whatever the build type.
    add_compile_options(-UNDEBUG)
    # GCC warns of the fences in Asio, which the thread sanitizer cannot follow.
    add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-tsan>)
endif()

# Each library and tool has its own hidden copy of what it uses of libstdc++, so an application may bring any or none.
# The unwinder stays in libgcc_s: glibc cancels threads through that library, and a second unwinder would abort.
set(DAPL_CXX_RUNTIME_OPTIONS
    $<$<LINK_LANGUAGE:CXX>:-static-libstdc++> LINKER:--exclude-libs=libstdc++.a LINKER:--gc-sections)
if(DAPL_STATIC_CXX_RUNTIME)
    add_link_options(${DAPL_CXX_RUNTIME_OPTIONS})
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(MADV_POPULATE_READ sys/mman.h DAPL_LIBC_IS_RECENT)
if(NOT DAPL_LIBC_IS_RECENT)
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-include${CMAKE_CURRENT_LIST_DIR}/old_libc.h>)
endif()

find_package(Threads REQUIRED)
# Only headers are used, which some distributions ship without Boost's own CMake package.
if(POLICY CMP0167)
    cmake_policy(SET CMP0167 OLD)
endif()
find_package(Boost 1.74 REQUIRED)

# Marks a target as part of the implementation: it sees the private headers and exports nothing by default.
function(dapl_internal target)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_options(${target} PRIVATE -fno-plt)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Marks a target as part of a provider's data path.
function(dapl_data_path target)
    dapl_internal(${target})
    # Otherwise any change to other code moves the polling loop, and a short message's latency by up to a fifth.
    target_compile_options(${target} PRIVATE -falign-functions=64)
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${DAPL_LTO})
endfunction()

# Links an installed library that exports only what `version_script` names. It is never unloaded, because
# its threads and the handles that it gave out outlive dlclose.
function(dapl_shared_library target version_script)
    get_filename_component(script ${version_script} ABSOLUTE)
    target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
    # A library may be copied anywhere, and what then lies at ../lib may be another user's.
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
    install(TARGETS ${target} EXPORT dapl-ng-targets LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
endfunction()
