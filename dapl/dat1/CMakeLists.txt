add_library(dat SHARED calls.cpp convert.cpp ia_records.cpp)
dapl_internal(dat)
dapl_shared_library(dat libdat.map)
target_link_libraries(dat PUBLIC dat_headers PRIVATE dat2 Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(dat PROPERTIES SOVERSION 1)
# The calls of libdat2 are looked up at load time, so the linker sees no use of it.
target_link_options(dat PRIVATE LINKER:--no-as-needed)
# Link-time optimisation would take the two declarations of each symbol in calls.cpp for one.
target_compile_options(dat PRIVATE -fno-lto)
