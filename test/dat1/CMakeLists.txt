add_executable(dat1-exchange-1.2 exchange.c)
target_link_libraries(dat1-exchange-1.2 PRIVATE dat)
target_compile_definitions(dat1-exchange-1.2 PRIVATE USE_DAT_1_2)
add_executable(dat1-exchange-2.0 exchange.c)
target_link_libraries(dat1-exchange-2.0 PRIVATE dat2)

set(exchange ${CMAKE_CURRENT_SOURCE_DIR}/test-exchange $<TARGET_FILE:dat1-exchange-1.2> $<TARGET_FILE:dat1-exchange-2.0>)
dapl_host_test(dat1-exchange COMMAND ${exchange} soft)
dapl_verbs_test(dat1-exchange-verbs COMMAND ${exchange})
dapl_verbs_test(dat1-stock-entries GUEST_ONLY ENV DAT_OVERRIDE=${CMAKE_CURRENT_SOURCE_DIR}/dat.conf
    COMMAND ${exchange} OpenIB-cma OpenIB-rxe0-1)

add_library(dat1-neighbour SHARED neighbour.c)
target_link_libraries(dat1-neighbour PRIVATE dat2)
add_executable(dat1-conversions conversions.c)
target_link_libraries(dat1-conversions PRIVATE dat dat1-neighbour)
dapl_host_test(dat1-conversions ENV DAT_OVERRIDE=${CMAKE_CURRENT_SOURCE_DIR}/dat.conf
    COMMAND $<TARGET_FILE:dat1-conversions>)
