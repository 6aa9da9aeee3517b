find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(dat-info adapter.cpp json_report.cpp main.cpp text_report.cpp)
target_link_libraries(dat-info PRIVATE dapl_tools_common CLI11::CLI11 nlohmann_json::nlohmann_json)
# Speed does not matter here, and these two take long to optimise.
set_property(SOURCE json_report.cpp main.cpp PROPERTY COMPILE_OPTIONS -O0)
install(TARGETS dat-info RUNTIME COMPONENT tools)
install(FILES dat-info.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT tools)
