add_library(dapl_support STATIC environment.cpp log.cpp)
dapl_internal(dapl_support)
