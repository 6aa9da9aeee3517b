# Somebody else's project, in C only. test-packaging copies it out of the checkout, with the example beside it.
cmake_minimum_required(VERSION 3.21)
project(consumer C)

if(DAPL_URL)
    include(FetchContent)
    FetchContent_Declare(dapl-ng GIT_REPOSITORY ${DAPL_URL} GIT_TAG main)
    FetchContent_MakeAvailable(dapl-ng)
else()
    find_package(dapl-ng 0.1 REQUIRED)
endif()

add_executable(ping ping.c)
target_link_libraries(ping PRIVATE dapl-ng::dat2)
add_executable(open_1_2 open_1_2.c)
target_link_libraries(open_1_2 PRIVATE dapl-ng::dat)
