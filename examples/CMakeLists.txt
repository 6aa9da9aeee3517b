add_executable(dapl-demo ping.c)
target_link_libraries(dapl-demo PRIVATE dat2)
