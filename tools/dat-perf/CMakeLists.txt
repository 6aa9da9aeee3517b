find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# What a client can make a server parse. It calls no DAT function, so that it can be fuzzed alone.
add_library(dat_perf_protocol STATIC plan.cpp protocol.cpp)
target_include_directories(dat_perf_protocol PUBLIC ${PROJECT_SOURCE_DIR})

add_executable(dat-perf
    adapter.cpp buffer.cpp client.cpp control.cpp gpu.cpp main.cpp options.cpp report.cpp server.cpp session.cpp
    worker.cpp)
target_link_libraries(dat-perf PRIVATE
    dat_perf_protocol dapl_tools_common CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
# Neither is timed, and optimising their libraries would double the build time of the tool.
set_source_files_properties(options.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(dat-perf PRIVATE DAT_PERF_VERSION="${PROJECT_VERSION}")

install(TARGETS dat-perf COMPONENT tools)
install(FILES dat-perf.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT tools)
