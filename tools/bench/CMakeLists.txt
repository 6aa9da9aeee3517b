add_executable(bench-floors floors.cpp)
target_link_libraries(bench-floors PRIVATE dapl_tools_common)
