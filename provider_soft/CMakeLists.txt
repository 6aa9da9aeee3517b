# Everything below the connection manager, which the fuzz targets link too.
add_library(dapl_soft_links OBJECT
    datagram_qp.cpp engine.cpp keys.cpp peer_memory.cpp queues.cpp reliable_qp.cpp requester.cpp
    responder.cpp shm_link.cpp tcp_link.cpp wire.cpp)
dapl_data_path(dapl_soft_links)
target_link_libraries(dapl_soft_links PUBLIC dapl_transport)
# A wide load of what was just stored in pieces waits for every earlier store, and ours miss the cache by design.
target_compile_options(dapl_soft_links PUBLIC $<$<CXX_COMPILER_ID:GNU>:-fno-tree-vectorize -fno-store-merging>)

dapl_provider(daplsoft SOURCES connection.cpp device.cpp work.cpp)
target_link_libraries(daplsoft PRIVATE dapl_soft_links)
