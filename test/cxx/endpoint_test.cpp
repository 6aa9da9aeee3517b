// dat::endpoint and dat::listener.
#include "test/cxx/streams.hpp"

namespace streams {
namespace {

struct Endpoints : Loop {
    void connect() {
        Outcome accepted, connected;
        listener.async_accept(server, dat::bytes_of(memory.remote(1000, 8)), accepted.handler());
        client.async_connect(adapter.address(), listener.qualifier(), dat::bytes_of('c'),
                             connected.handler());
        context.restart();
        while (!accepted.code || !connected.code)
            REQUIRE(context.run_one_for(std::chrono::seconds(60)) == 1);
        REQUIRE(accepted.code == error_code());
        REQUIRE(connected.code == error_code());
    }

    dat::buffer memory = adapter.allocate(4096, dat::all_rights);
    dat::listener listener{adapter};
    dat::endpoint client{adapter, 2}, server{adapter};
};

} // namespace

TEST_CASE_METHOD(Endpoints, "A coroutine writes, reads and sends") {
    std::size_t received = 0;
    server.async_receive(memory.local(2000, 100), [&](error_code, std::size_t size) { received = size; });
    connect();
    CHECK(server.private_data()[0] == std::byte{'c'});
    DAT_RMR_TRIPLET offered{};
    std::memcpy(&offered, client.private_data().data(), sizeof offered);
    std::memcpy(memory.data(), "12345678", 8);
    const auto work = [&]() -> awaitable<void> {
        std::size_t size = co_await client.async_write(memory.local(0, 8), offered, use_awaitable);
        size += co_await client.async_read(memory.local(8, 3), offered, use_awaitable);
        co_await client.async_send(memory.local(0, size), use_awaitable);
    };
    spawn(work());
    run();
    CHECK(std::string(&memory.as<char>()[2000], received) == "12345678123");
}

TEST_CASE_METHOD(Endpoints, "A handler does not overtake one that an earlier turn has queued") {
    connect();
    for (int round = 0; round < 20; ++round) {
        std::string order;
        const auto send = [&] { client.async_send(memory.local(0, 1), [](error_code, std::size_t) {}); };
        const auto receive = [&](char name) {
            server.async_receive(memory.local(100, 1), [&, name](error_code, std::size_t) {
                order += name;
                if (name == 'a')
                    send();
            });
        };
        for (const char name : {'a', 'b', 'c'})
            receive(name);
        send();
        send();
        run();
        REQUIRE(order == "abc");
    }
}

TEST_CASE_METHOD(Endpoints, "Posts beyond the depth wait, and keep their order") {
    std::string order;
    for (std::size_t i = 0; i < 10; ++i)
        server.async_receive(memory.local(100 + i, 1), [](error_code, std::size_t) {});
    connect();
    for (std::size_t i = 0; i < 10; ++i) {
        const char digit = memory.as<char>()[i] = static_cast<char>('0' + i);
        client.async_send(memory.local(i, 1),
                          [&, digit](error_code error, std::size_t) { order += error ? '!' : digit; });
    }
    run();
    CHECK(order == "0123456789");
    CHECK(&memory.as<char>()[100] == order);
}

TEST_CASE_METHOD(Endpoints, "A close aborts this end's transfers, and flushes the peer's") {
    std::array<Outcome, 3> own;
    Outcome peers, afterwards, unconnected;
    for (Outcome& each : own)
        client.async_receive(memory.local(0, 8), each.handler());
    server.async_receive(memory.local(8, 8), peers.handler());
    dat::endpoint(adapter).async_receive(memory.local(16, 8), unconnected.handler());
    connect();
    client.close();
    client.async_send(memory.local(0, 8), afterwards.handler());
    run();
    for (const Outcome& each : {own[0], own[1], own[2], unconnected})
        CHECK(each.code == error_code(asio::error::operation_aborted));
    CHECK(afterwards.code == error_code(asio::error::bad_descriptor));
    CHECK(peers.code == dat::asio_code(DAT_DTO_ERR_FLUSHED));
    CHECK(peers.code.value_or(error_code()).message() == "DAT_DTO_ERR_FLUSHED");
}

} // namespace streams
