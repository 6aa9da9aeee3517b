dapl_provider(daplopenib
    adapter.cpp async_events.cpp device.cpp newer_calls.cpp probe.cpp settings.cpp verbs.cpp
    cm/background_call.cpp cm/cm_channel.cpp cm/cm_device.cpp cm/rdma_active.cpp cm/rdma_connection.cpp
    cm/rdma_connector.cpp cm/rdma_datagram.cpp cm/rdma_infiniband.cpp cm/rdma_passive.cpp cm/routing.cpp
    cm/socket_connector.cpp cm/wire.cpp
    iwarp/abandon.cpp iwarp/active.cpp iwarp/completion_order.cpp iwarp/connector.cpp iwarp/passive.cpp
    iwarp/qp_hold.cpp iwarp/ready_flag.cpp iwarp/trailer.cpp
    memory/device_memory.cpp memory/pd.cpp
    ports/adapter_name.cpp ports/gid_table.cpp ports/listing.cpp ports/partitions.cpp ports/port.cpp
    queues/cq.cpp queues/qp.cpp queues/qp_creation.cpp queues/sender.cpp queues/srq.cpp
    vendors/congestion.cpp vendors/drivers.cpp vendors/hns.cpp vendors/mlx5.cpp)
target_link_libraries(daplopenib PRIVATE PkgConfig::VERBS ${CMAKE_DL_LIBS})

# The names of OFED's providers, so that existing dat.conf files work unchanged.
function(dapl_front target front)
    add_library(${target} SHARED front.c)
    set_target_properties(${target} PROPERTIES SOVERSION 2)
    target_compile_definitions(${target} PRIVATE DAPL_FRONT="${front}")
    target_link_libraries(${target} PRIVATE dat_headers daplopenib ${CMAKE_DL_LIBS})
    target_link_options(${target} PRIVATE LINKER:--no-as-needed)
    dapl_shared_library(${target} front.map)
endfunction()
dapl_front(daplofa cma)
dapl_front(daploscm scm)
dapl_front(daploucm ucm)
