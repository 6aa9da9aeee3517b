add_library(dapl_transport STATIC
    address.cpp error.cpp handshake.cpp host_names.cpp kernel_tables.cpp local_address.cpp
    own_socket.cpp passing_files.cpp ports.cpp reactor.cpp silence.cpp)
dapl_internal(dapl_transport)
target_link_libraries(dapl_transport PUBLIC dapl_support Threads::Threads Boost::headers)
