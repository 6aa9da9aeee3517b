# Everything below the connection manager, which the fuzzers link too.
set(DAPL_SOFT_DATA_PATH
    datagram_qp.cpp engine.cpp keys.cpp own_socket.cpp peer_memory.cpp queues.cpp reliable_qp.cpp requester.cpp
    responder.cpp shm_link.cpp tcp_link.cpp wire.cpp)
dapl_provider(daplsoft SOURCES ${DAPL_SOFT_DATA_PATH} connection.cpp device.cpp work.cpp)
