/* One end of an exchange of sends, RDMA writes and RDMA reads, built once for each version of DAT.
 *
 *   exchange listen ADAPTER | exchange connect ADAPTER      the pipe carries the qualifier */
#ifdef USE_DAT_1_2
#include <dat/udat.h>
#else
#include <dat2/udat.h>
#endif

#include "check.h"

#include <inttypes.h>
#include <string.h>

#if DAT_VERSION_MAJOR == 1
#define REMOTE_ADDRESS target_address
#define SINCE_2_0(argument)
#else
#define REMOTE_ADDRESS virtual_address
#define SINCE_2_0(argument) argument,
#endif

enum { size = 100000, split = 4097, patience = 120000000 };

typedef struct {
    DAT_VADDR inbox;
    DAT_VADDR source;
    DAT_RMR_CONTEXT inbox_key; /* of a window, if the adapter has them */
    DAT_RMR_CONTEXT source_key;
} Offer;

static struct {
    Offer mine, theirs;
    unsigned char source[size], inbox[size], fetched[size];
} memory;

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_EVD_HANDLE receives, requests, connections;
static DAT_EP_HANDLE ep;
static DAT_LMR_CONTEXT local_key;

static DAT_LMR_TRIPLET local(void* data, size_t length) {
    return (DAT_LMR_TRIPLET){
        .lmr_context = local_key, .virtual_address = (uintptr_t)data, .segment_length = length};
}

static DAT_DTO_COOKIE cookie(DAT_UINT64 number) {
    return (DAT_DTO_COOKIE){.as_64 = number << 40};
}

static DAT_EVENT_DATA await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number) {
    struct {
        DAT_EVENT event;
        DAT_UINT64 fence; /* a 2.0 event is larger, and would overwrite this */
    } box = {.fence = 0x5AFE};
    DAT_COUNT remaining = 0;
    OK(dat_evd_wait(evd, patience, 1, &box.event, &remaining));
    check_result(box.event.event_number, number, "the event", __LINE__);
    CHECK(box.event.evd_handle == evd && box.fence == 0x5AFE);
    return box.event.event_data;
}

static void await_transfer(DAT_EVD_HANDLE evd, DAT_UINT64 number, DAT_VLEN length) {
    const DAT_DTO_COMPLETION_EVENT_DATA done = await(evd, DAT_DTO_COMPLETION_EVENT).dto_completion_event_data;
    CHECK(done.status == DAT_DTO_SUCCESS && done.ep_handle == ep);
    CHECK(done.user_cookie.as_64 == cookie(number).as_64 && done.transfered_length == length);
}

/* Rejects one request and accepts the next. */
static void listen_for_peer(void) {
    DAT_CONN_QUAL qualifier = 0;
    DAT_PSP_HANDLE psp = NULL;
    OK(dat_psp_create_any(ia, &qualifier, connections, DAT_PSP_CONSUMER_FLAG, &psp));
    printf("%" PRIu64 "\n", qualifier);
    fflush(stdout);

    DAT_CR_ARRIVAL_EVENT_DATA arrival =
        await(connections, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data;
#if DAT_VERSION_MAJOR == 1
    OK(dat_cr_reject(arrival.cr_handle));
#else
    OK(dat_cr_reject(arrival.cr_handle, 0, NULL));
#endif
    arrival = await(connections, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data;
    CHECK(arrival.conn_qual == qualifier && arrival.sp_handle.psp_handle == psp);
    DAT_CR_PARAM request;
    OK(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &request));
    CHECK(request.private_data_size >= 6 && strcmp(request.private_data, "hello") == 0);
    OK(dat_cr_accept(arrival.cr_handle, ep, 8, "welcome"));
    CHECK(await(connections, DAT_CONNECTION_EVENT_ESTABLISHED).connect_event_data.ep_handle == ep);
    OK(dat_psp_free(psp));
}

static void connect_to_peer(DAT_IA_ADDRESS_PTR address) {
    char line[32];
    CHECK(fgets(line, sizeof line, stdin) != NULL);
    const DAT_CONN_QUAL qualifier = strtoull(line, NULL, 10);
    OK(dat_ep_connect(ep, address, qualifier, patience, 0, NULL, DAT_QOS_BEST_EFFORT,
                      DAT_CONNECT_DEFAULT_FLAG));
    await(connections, DAT_CONNECTION_EVENT_PEER_REJECTED);
    OK(dat_ep_reset(ep));
    OK(dat_ep_connect(ep, address, qualifier, patience, 6, "hello", DAT_QOS_BEST_EFFORT,
                      DAT_CONNECT_DEFAULT_FLAG));
    const DAT_CONNECTION_EVENT_DATA made =
        await(connections, DAT_CONNECTION_EVENT_ESTABLISHED).connect_event_data;
    CHECK(made.private_data_size >= 8 && strcmp(made.private_data, "welcome") == 0);
}

static DAT_RMR_HANDLE open_window(DAT_LMR_HANDLE lmr) {
    (void)lmr;
    DAT_RMR_HANDLE rmr = NULL;
    OK(dat_rmr_create(pz, &rmr));
    const DAT_LMR_TRIPLET range = local(memory.inbox, size);
    OK(dat_rmr_bind(rmr, SINCE_2_0(lmr) & range, DAT_MEM_PRIV_REMOTE_WRITE_FLAG, SINCE_2_0(DAT_VA_TYPE_VA) ep,
                    cookie(9), DAT_COMPLETION_DEFAULT_FLAG, &memory.mine.inbox_key));
    const DAT_RMR_BIND_COMPLETION_EVENT_DATA bound =
        await(requests, DAT_RMR_BIND_COMPLETION_EVENT).rmr_completion_event_data;
    CHECK(bound.status == DAT_RMR_BIND_SUCCESS && bound.rmr_handle == rmr &&
          bound.user_cookie.as_64 == cookie(9).as_64);

    DAT_RMR_PARAM window;
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &window));
    CHECK(window.lmr_triplet.virtual_address == range.virtual_address &&
          window.lmr_triplet.segment_length == size);
    CHECK(window.lmr_triplet.lmr_context == local_key && window.rmr_context == memory.mine.inbox_key);
    CHECK(window.mem_priv == DAT_MEM_PRIV_REMOTE_WRITE_FLAG && window.pz_handle == pz);
    return rmr;
}

static unsigned char pattern(int listens, int at) {
    return (unsigned char)(at % 251 + listens);
}

static void exchange(int listens) {
    DAT_LMR_TRIPLET list[2] = {local(&memory.theirs, sizeof(Offer))};
    OK(dat_ep_post_recv(ep, 1, list, cookie(1), DAT_COMPLETION_DEFAULT_FLAG));
    OK(dat_ep_post_recv(ep, 0, NULL, cookie(2), DAT_COMPLETION_DEFAULT_FLAG));
    list[0] = local(&memory.mine, sizeof(Offer));
    OK(dat_ep_post_send(ep, 1, list, cookie(3), DAT_COMPLETION_DEFAULT_FLAG));
    await_transfer(requests, 3, sizeof(Offer));
    await_transfer(receives, 1, sizeof(Offer));

    list[0] = local(memory.source, split);
    list[1] = local(memory.source + split, size - split);
    DAT_RMR_TRIPLET remote = {.rmr_context = memory.theirs.inbox_key,
                              .REMOTE_ADDRESS = memory.theirs.inbox,
                              .segment_length = size};
    OK(dat_ep_post_rdma_write(ep, 2, list, cookie(4), &remote, DAT_COMPLETION_DEFAULT_FLAG));
    await_transfer(requests, 4, size);

    list[0] = local(memory.fetched, size);
    remote.rmr_context = memory.theirs.source_key;
    remote.REMOTE_ADDRESS = memory.theirs.source;
    OK(dat_ep_post_rdma_read(ep, 1, list, cookie(5), &remote, DAT_COMPLETION_DEFAULT_FLAG));
    await_transfer(requests, 5, size);

    /* The side that listens has the last word, so that the other may disconnect on hearing it. */
    if (listens)
        await_transfer(receives, 2, 0);
    OK(dat_ep_post_send(ep, 0, NULL, cookie(6), DAT_COMPLETION_SUPPRESS_FLAG));
    if (!listens)
        await_transfer(receives, 2, 0);
    for (int at = 0; at < size; ++at)
        CHECK(memory.inbox[at] == pattern(!listens, at) && memory.fetched[at] == pattern(!listens, at));
}

int main(int argc, char** argv) {
    CHECK(argc == 3);
    const int listens = strcmp(argv[1], "listen") == 0;
    for (int at = 0; at < size; ++at)
        memory.source[at] = pattern(listens, at);

    DAT_EVD_HANDLE async_evd = NULL;
    DAT_IA_ATTR adapter;
    OK(dat_ia_open(argv[2], 8, &async_evd, &ia));
    OK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
    OK(dat_pz_create(ia, &pz));
    OK(dat_evd_create(ia, 16, NULL, DAT_EVD_DTO_FLAG, &receives));
    OK(dat_evd_create(ia, 16, NULL, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG, &requests));
    OK(dat_evd_create(ia, 16, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connections));
    OK(dat_ep_create(ia, pz, receives, requests, connections, NULL, &ep));

    DAT_LMR_HANDLE lmr = NULL;
    DAT_RMR_CONTEXT key = 0;
    OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &memory}, sizeof memory,
                      pz, DAT_MEM_PRIV_ALL_FLAG, SINCE_2_0(DAT_VA_TYPE_VA) & lmr, &local_key, &key, NULL,
                      NULL));
    memory.mine = (Offer){(uintptr_t)memory.inbox, (uintptr_t)memory.source, key, key};

    if (listens)
        listen_for_peer();
    else
        connect_to_peer(adapter.ia_address_ptr);
    DAT_RMR_HANDLE rmr = adapter.max_rmrs > 0 ? open_window(lmr) : NULL;
    exchange(listens);

    if (!listens)
        OK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    await(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    if (rmr != NULL)
        OK(dat_rmr_free(rmr));
    OK(dat_lmr_free(lmr));
    OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
