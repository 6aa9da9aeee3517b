// Calls that pass through the registry, providers that a program adds itself, and dat_strerror.
#include "fixture.hpp"

#include <pthread.h>
#include <set>

namespace {

/// A provider in this program, whose IA and only object are this structure.
struct Provider {
    Provider() {
        current = this;
        table.ia_open_func = [](char*, DAT_COUNT, DAT_EVD_HANDLE*, DAT_IA_HANDLE* opened) -> DAT_RETURN {
            *opened = current;
            return DAT_SUCCESS;
        };
        table.ia_close_func = [](DAT_IA_HANDLE, DAT_CLOSE_FLAGS) -> DAT_RETURN { return DAT_SUCCESS; };
        REQUIRE(dat_registry_add_provider(&table, &info) == DAT_SUCCESS);
        DAT_EVD_HANDLE async_evd = nullptr;
        REQUIRE(dat_ia_open("own", 8, &async_evd, &ia) == DAT_SUCCESS);
    }
    ~Provider() {
        dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
        dat_registry_remove_provider(&table, &info);
    }

    static inline Provider* current;
    DAT_PROVIDER* first_word = &table;
    DAT_PROVIDER table{};
    DAT_PROVIDER_INFO info{"own", 2, 0, DAT_FALSE};
    DAT_IA_HANDLE ia = nullptr;
};

constexpr DAT_RETURN reached = failure(DAT_ABORT, DAT_SUB_INTERRUPTED);

/// Fills one slot, and tells whether the call reaches it with the provider's own handle and refuses bad ones.
template <class... Rest>
bool routes(DAT_RETURN (*call)(DAT_HANDLE, Rest...), DAT_RETURN (*DAT_PROVIDER::*slot)(DAT_HANDLE, Rest...),
            bool takes_ia) {
    Provider& provider = *Provider::current;
    provider.table.*slot = [](DAT_HANDLE handle, Rest...) {
        return handle == Provider::current ? reached : failure(DAT_INTERNAL_ERROR);
    };
    const auto refuses = [&](DAT_HANDLE handle) {
        return DAT_GET_TYPE(call(handle, Rest{}...)) == DAT_INVALID_HANDLE;
    };
    DAT_HANDLE closed_ia = DAT_UL_TO_IA_HANDLE(DAT_IA_HANDLE_TO_UL(provider.ia) == 4095 ? 1UL : 4095UL);
    const bool routed = call(&provider, Rest{}...) == reached && refuses(nullptr) && refuses(closed_ia) &&
                        (takes_ia ? call(provider.ia, Rest{}...) == reached : refuses(provider.ia));
    provider.table.*slot = nullptr;
    return routed;
}

#define ON_IA(name) CHECK(routes(dat_##name, &DAT_PROVIDER::name##_func, true))
#define ON_OBJECT(name) CHECK(routes(dat_##name, &DAT_PROVIDER::name##_func, false))

std::string name_of(DAT_RETURN status) {
    const char* type = nullptr;
    const char* subtype = nullptr;
    const DAT_RETURN result = dat_strerror(status, &type, &subtype);
    return std::string(result == DAT_SUCCESS ? "" : "refused: ") + type + '/' + subtype;
}

} // namespace

TEST_CASE("every call reaches its own slot") {
    const Provider provider;
    ON_IA(ia_query);
    ON_IA(set_consumer_context);
    ON_IA(get_consumer_context);
    ON_IA(get_handle_type);
    ON_IA(pz_create);
    ON_IA(evd_create);
    ON_IA(cno_create);
    ON_IA(ep_create);
    ON_IA(ep_create_with_srq);
    ON_IA(srq_create);
    ON_IA(psp_create);
    ON_IA(psp_create_any);
    ON_IA(rsp_create);
    ON_IA(lmr_create);
    ON_IA(lmr_sync_rdma_read);
    ON_IA(lmr_sync_rdma_write);
    ON_IA(cno_fd_create);
    ON_IA(csp_create);
    ON_OBJECT(pz_query);
    ON_OBJECT(pz_free);
    ON_OBJECT(evd_query);
    ON_OBJECT(evd_resize);
    ON_OBJECT(evd_dequeue);
    ON_OBJECT(evd_wait);
    ON_OBJECT(evd_post_se);
    ON_OBJECT(evd_set_unwaitable);
    ON_OBJECT(evd_clear_unwaitable);
    ON_OBJECT(evd_enable);
    ON_OBJECT(evd_disable);
    ON_OBJECT(evd_modify_cno);
    ON_OBJECT(evd_free);
    ON_OBJECT(cno_modify_agent);
    ON_OBJECT(cno_query);
    ON_OBJECT(cno_wait);
    ON_OBJECT(cno_free);
    ON_OBJECT(ep_query);
    ON_OBJECT(ep_modify);
    ON_OBJECT(ep_get_status);
    ON_OBJECT(ep_recv_query);
    ON_OBJECT(ep_set_watermark);
    ON_OBJECT(ep_connect);
    ON_OBJECT(ep_dup_connect);
    ON_OBJECT(ep_disconnect);
    ON_OBJECT(ep_reset);
    ON_OBJECT(ep_free);
    ON_OBJECT(ep_post_send);
    ON_OBJECT(ep_post_recv);
    ON_OBJECT(ep_post_rdma_read);
    ON_OBJECT(ep_post_rdma_write);
    ON_OBJECT(srq_post_recv);
    ON_OBJECT(srq_query);
    ON_OBJECT(srq_resize);
    ON_OBJECT(srq_set_lw);
    ON_OBJECT(srq_free);
    ON_OBJECT(psp_query);
    ON_OBJECT(psp_free);
    ON_OBJECT(rsp_query);
    ON_OBJECT(rsp_free);
    ON_OBJECT(cr_query);
    ON_OBJECT(cr_accept);
    ON_OBJECT(cr_reject);
    ON_OBJECT(cr_handoff);
    ON_OBJECT(lmr_query);
    ON_OBJECT(lmr_free);
    ON_OBJECT(rmr_create);
    ON_OBJECT(rmr_bind);
    ON_OBJECT(rmr_query);
    ON_OBJECT(rmr_free);
    ON_OBJECT(cno_trigger);
    ON_OBJECT(csp_query);
    ON_OBJECT(csp_free);
    ON_OBJECT(ep_common_connect);
    ON_OBJECT(rmr_create_for_ep);
    ON_OBJECT(ep_post_send_with_invalidate);
    ON_OBJECT(ep_post_rdma_read_to_rmr);
}

TEST_CASE("an empty slot is reported, not called") {
    const Provider provider;
    DAT_HANDLE pz = nullptr;
    CHECK(dat_pz_create(provider.ia, &pz) == failure(DAT_NOT_IMPLEMENTED));
    CHECK(dat_extension_op(provider.ia, 7) == failure(DAT_NOT_IMPLEMENTED));
}

TEST_CASE("an extension gets its arguments as a list") {
    Provider provider;
    provider.table.handle_extendedop_func = [](DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list list) {
        return handle == Provider::current && op == 0x7777 && va_arg(list, int) == 5
                   ? reached
                   : failure(DAT_INTERNAL_ERROR);
    };
    CHECK(dat_extension_op(provider.ia, 0x7777, 5) == reached);
    CHECK(dat_extension_op(&provider, 0x7777, 5) == reached);
    CHECK(DAT_GET_TYPE(dat_extension_op(nullptr, 0x7777, 5)) == DAT_INVALID_HANDLE);
}

TEST_CASE("dats_get_ia_handle maps either way") {
    Provider provider;
    DAT_HANDLE other = nullptr;
    CHECK((dats_get_ia_handle(provider.ia, &other) == DAT_SUCCESS && other == &provider));
    CHECK((dats_get_ia_handle(&provider, &other) == DAT_SUCCESS && other == provider.ia));
    CHECK(DAT_GET_TYPE(dats_get_ia_handle(&other, &other)) == DAT_INVALID_HANDLE);
    CHECK(DAT_GET_TYPE(dats_get_ia_handle(nullptr, &other)) == DAT_INVALID_HANDLE);
}

TEST_CASE("a name has one provider, which stays while it is open") {
    const Provider provider;
    const DAT_PROVIDER stranger = provider.table;
    CHECK(dat_registry_add_provider(&stranger, &provider.info) == failure(DAT_PROVIDER_ALREADY_REGISTERED));
    CHECK(dat_registry_remove_provider(&stranger, &provider.info) == failure(DAT_INVALID_PARAMETER));
    CHECK(dat_registry_remove_provider(&provider.table, &provider.info) == failure(DAT_PROVIDER_IN_USE));
    CHECK(dat_ia_close(provider.ia, DAT_CLOSE_ABRUPT_FLAG) == DAT_SUCCESS);
    CHECK(dat_registry_remove_provider(&provider.table, &provider.info) == DAT_SUCCESS);
    CHECK(dat_registry_remove_provider(&provider.table, &provider.info) == failure(DAT_INVALID_PARAMETER));
    CHECK(DAT_GET_TYPE(dat_registry_add_provider(nullptr, &provider.info)) == DAT_INVALID_PARAMETER);
    CHECK(DAT_GET_TYPE(dat_registry_add_provider(&stranger, nullptr)) == DAT_INVALID_PARAMETER);
}

TEST_CASE("a thread cancelled inside a provider unwinds through the registry") {
    Provider provider;
    provider.table.evd_wait_func = [](DAT_HANDLE, DAT_TIMEOUT, DAT_COUNT, DAT_EVENT*,
                                      DAT_COUNT*) -> DAT_RETURN { return sleep(60); };
    provider.table.pz_free_func = [](DAT_HANDLE) -> DAT_RETURN { return sleep(60); };
    using Body = void* (*)(void*);
    const Body bodies[] = {
        [](void* evd) -> void* {
            return dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, nullptr, nullptr), nullptr;
        },
        [](void* pz) -> void* { return dat_pz_free(pz), nullptr; },
    };
    for (const Body body : bodies) {
        pthread_t thread{};
        void* result = nullptr;
        REQUIRE(pthread_create(&thread, nullptr, body, &provider) == 0);
        pthread_cancel(thread);
        pthread_join(thread, &result);
        CHECK(result == PTHREAD_CANCELED);
    }
}

TEST_CASE("dat_strerror names every type and subtype") {
    CHECK(name_of(DAT_SUCCESS) == "DAT_SUCCESS/");
    CHECK(name_of(DAT_QUEUE_EMPTY) == "DAT_QUEUE_EMPTY/");
    CHECK(name_of(failure(DAT_NOT_IMPLEMENTED, DAT_INVALID_ARG10)) ==
          "DAT_NOT_IMPLEMENTED/DAT_INVALID_ARG10");
    CHECK(name_of(0x180000) == "refused: unknown type/");
    CHECK(name_of(DAT_THREAD_SAFETY_NOT_FOUND + 1) == "refused: DAT_SUCCESS/unknown subtype");

    std::set<std::string> names;
    for (DAT_RETURN type = 0; type <= DAT_COMM_NOT_SUPPORTED; type += 0x10000)
        for (DAT_RETURN subtype = 0; subtype <= DAT_THREAD_SAFETY_NOT_FOUND; ++subtype)
            if (const std::string name = name_of(type | subtype); name.starts_with("DAT_"))
                names.insert(name);
    CHECK(names.size() == 24 * 104);

    const char* type = nullptr;
    CHECK(dat_strerror(DAT_ABORT, &type, nullptr) == DAT_SUCCESS);
    CHECK(DAT_GET_TYPE(dat_strerror(DAT_ABORT, nullptr, nullptr)) == DAT_INVALID_PARAMETER);
}
