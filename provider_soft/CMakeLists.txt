# Everything below the connection manager, which the fuzz targets link too.
add_library(dapl_soft_links OBJECT
    gpu/domain.cpp gpu/downloader.cpp gpu/staging.cpp gpu/uploader.cpp
    memory/keys.cpp memory/mapping.cpp memory/placement.cpp memory/region.cpp memory/shared_region.cpp
    memory/unmapping.cpp
    progress/helper.cpp progress/poller.cpp progress/progress.cpp progress/qp_table.cpp
    queues/completion_queue.cpp queues/queue_pair.cpp queues/shared_receive_queue.cpp
    rc/channel.cpp rc/reliable_qp.cpp rc/session.cpp
    shm/bulk_pool.cpp shm/cross_memory.cpp shm/doorbell.cpp shm/link.cpp shm/link_regions.cpp shm/segments.cpp
    tcp/link.cpp ud/datagram_qp.cpp)
dapl_data_path(dapl_soft_links)
target_link_libraries(dapl_soft_links PUBLIC dapl_transport dapl_trust)
# A wide load of what was just stored in pieces waits for every earlier store, and ours miss the cache by design.
target_compile_options(dapl_soft_links PUBLIC $<$<CXX_COMPILER_ID:GNU>:-fno-tree-vectorize -fno-store-merging>)

dapl_provider(daplsoft SOURCES cm/connection.cpp cm/connector.cpp cm/greeting.cpp cm/listener.cpp device.cpp work.cpp)
target_link_libraries(daplsoft PRIVATE dapl_soft_links)
