/* A first DAT program: two processes connect, send, RDMA-write and RDMA-read, and check what arrives.
 *
 *   cc -O2 ping.c -ldat2 -o ping && ./ping [ADAPTER]
 */
#include <dat2/udat.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, WINDOW = 16, TIMEOUT_US = 60 * 1000 * 1000 };
static const uint64_t GOODBYE = UINT64_MAX;

/* All that the adapter reads or writes lies in registered memory. */
static struct {
    uint64_t out[WINDOW], in[WINDOW];
    uint32_t block[BLOCK / 4];
} memory;

/* The server passes this to the client through a pipe. Between hosts, any other channel would do. */
struct invitation {
    struct sockaddr_in6 address; /* large enough for IPv4 too */
    DAT_CONN_QUAL qualifier;
    DAT_RMR_TRIPLET block;
};

static DAT_IA_HANDLE ia;
static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE connection_evd, request_evd, receive_evd;
static DAT_LMR_CONTEXT local_key;
static DAT_RMR_CONTEXT remote_key;

static void require(int condition, const char* complaint) {
    if (!condition) {
        fprintf(stderr, "ping: %s\n", complaint);
        exit(1);
    }
}

static void check(DAT_RETURN result, const char* call) {
    const char *type = "an unknown error", *subtype = "";
    if (result != DAT_SUCCESS) {
        dat_strerror(result, &type, &subtype);
        fprintf(stderr, "ping: %.*s failed: %s %s\n", (int)strcspn(call, "("), call, type, subtype);
        exit(1);
    }
}
#define CHECK(call) check(call, #call)

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static DAT_LMR_TRIPLET segment(void* start, size_t length) {
    return (DAT_LMR_TRIPLET){(uintptr_t)start, length, local_key};
}

static DAT_EVENT_DATA await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected) {
    DAT_EVENT event;
    DAT_COUNT more;
    CHECK(dat_evd_wait(evd, TIMEOUT_US, 1, &event, &more));
    require(event.event_number == expected, "the connection failed");
    return event.event_data;
}

/* Waits for the oldest transfer to complete, and returns the cookie that it was posted with. */
static void* complete(DAT_EVD_HANDLE evd) {
    DAT_DTO_COMPLETION_EVENT_DATA done = await(evd, DAT_DTO_COMPLETION_EVENT).dto_completion_event_data;
    require(done.status == DAT_DTO_SUCCESS, "a transfer failed");
    return done.user_cookie.as_ptr;
}

static void post_receive(uint64_t* slot) {
    DAT_LMR_TRIPLET buffer = segment(slot, sizeof *slot);
    CHECK(dat_ep_post_recv(ep, 1, &buffer, (DAT_DTO_COOKIE){.as_ptr = slot}, DAT_COMPLETION_DEFAULT_FLAG));
}

static uint64_t receive_number(void) {
    uint64_t* slot = complete(receive_evd);
    uint64_t number = *slot;
    post_receive(slot);
    return number;
}

static int sends_in_flight;

static void finish_sends(int leave) {
    for (; sends_in_flight > leave; --sends_in_flight)
        complete(request_evd);
}

static void send_number(uint64_t number) {
    static unsigned next;
    finish_sends(WINDOW - 1); /* a buffer belongs to the adapter until its send completes */
    uint64_t* slot = &memory.out[next++ % WINDOW];
    *slot = number;
    DAT_LMR_TRIPLET buffer = segment(slot, sizeof *slot);
    CHECK(dat_ep_post_send(ep, 1, &buffer, (DAT_DTO_COOKIE){.as_ptr = slot}, DAT_COMPLETION_DEFAULT_FLAG));
    ++sends_in_flight;
}

/* Opens the adapter and makes an endpoint that is ready to receive. */
static void set_up(char* adapter) {
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;
    CHECK(dat_ia_open(adapter, 8, &async_evd, &ia));
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &memory}, sizeof memory,
                         pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &local_key, &remote_key, NULL,
                         NULL));
    CHECK(dat_evd_create(ia, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connection_evd));
    CHECK(dat_evd_create(ia, WINDOW, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &request_evd));
    CHECK(dat_evd_create(ia, WINDOW, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &receive_evd));
    /* The default attributes allow 16 transfers each way. */
    CHECK(dat_ep_create(ia, pz, receive_evd, request_evd, connection_evd, NULL, &ep));
    for (int i = 0; i < WINDOW; ++i)
        post_receive(&memory.in[i]);
}

static void check_block(void) {
    for (uint32_t i = 0; i < BLOCK / 4; ++i)
        require(memory.block[i] == ~i, "the block holds wrong data");
}

/* The server echoes numbers. It takes no part in the RDMA operations on its memory. */
static void serve(int pipe_to_client) {
    struct invitation invitation = {.block = {(uintptr_t)memory.block, BLOCK, remote_key}};
    DAT_IA_ATTR adapter;
    DAT_PSP_HANDLE listener;
    CHECK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &adapter, 0, NULL));
    memcpy(&invitation.address, adapter.ia_address_ptr,
           adapter.ia_address_ptr->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                        : sizeof(struct sockaddr_in6));
    CHECK(dat_psp_create_any(ia, &invitation.qualifier, connection_evd, DAT_PSP_CONSUMER_FLAG, &listener));
    require(write(pipe_to_client, &invitation, sizeof invitation) == sizeof invitation,
            "cannot invite the client");

    DAT_CR_HANDLE request =
        await(connection_evd, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data.cr_handle;
    CHECK(dat_cr_accept(request, ep, 0, NULL));
    await(connection_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    for (uint64_t number; (number = receive_number()) != GOODBYE;)
        send_number(number);
    check_block();
    await(connection_evd, DAT_CONNECTION_EVENT_DISCONNECTED);
}

static void ping_pong(void) {
    uint64_t count = 0;
    double start = seconds();
    do {
        send_number(count);
        require(receive_number() == count, "the echo is wrong");
    } while (++count % 256 != 0 || seconds() - start < 0.3);
    printf("send        8 bytes  %10.2f us one way, verified\n",
           (seconds() - start) * 1e6 / 2 / (double)count);
}

/* Writes the block to the server, or reads it back, again and again. Returns MiB/s. */
static double move_block(int writing, const DAT_RMR_TRIPLET* remote) {
    DAT_LMR_TRIPLET local = segment(memory.block, BLOCK);
    DAT_DTO_COOKIE unused = {0};
    int count = 0;
    finish_sends(0);
    double start = seconds();
    for (; count == 0 || seconds() - start < 0.3; ++count) {
        if (writing)
            CHECK(dat_ep_post_rdma_write(ep, 1, &local, unused, remote, DAT_COMPLETION_DEFAULT_FLAG));
        else
            CHECK(dat_ep_post_rdma_read(ep, 1, &local, unused, remote, DAT_COMPLETION_DEFAULT_FLAG));
        complete(request_evd);
    }
    return count / (seconds() - start);
}

static void write_and_read(const DAT_RMR_TRIPLET* remote) {
    for (uint32_t i = 0; i < BLOCK / 4; ++i)
        memory.block[i] = ~i;
    double written = move_block(1, remote);
    memset(memory.block, 0, BLOCK);
    double read_back = move_block(0, remote);
    check_block();
    printf("RDMA write  1 MiB    %10.0f MiB/s, verified\n", written);
    printf("RDMA read   1 MiB    %10.0f MiB/s, verified\n", read_back);
}

/* The EVD grows and shrinks while the echoes are arriving in it. */
static void resize_under_traffic(void) {
    enum { ROUNDS = 50 };
    for (int round = 0; round < ROUNDS; ++round) {
        for (int i = 0; i < WINDOW; ++i)
            send_number(round * WINDOW + i);
        CHECK(dat_evd_resize(receive_evd, round % 2 ? WINDOW : 1024));
        for (int i = 0; i < WINDOW; ++i)
            require(receive_number() == (uint64_t)round * WINDOW + i, "a resize lost or reordered a message");
    }
    printf("EVD resize  %d times under traffic, %d messages in order\n", ROUNDS, ROUNDS * WINDOW);
}

static void visit(struct invitation* invitation, const char* adapter) {
    CHECK(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&invitation->address, invitation->qualifier, TIMEOUT_US, 0,
                         NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    await(connection_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
    printf("connected two processes over %s\n", adapter);
    ping_pong();
    write_and_read(&invitation->block);
    resize_under_traffic();
    send_number(GOODBYE);
    finish_sends(0);
    CHECK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    await(connection_evd, DAT_CONNECTION_EVENT_DISCONNECTED);
}

int main(int argc, char** argv) {
    char* adapter = argc > 1 ? argv[1] : "soft";
    int ends[2], status = 0;
    require(pipe(ends) == 0, "cannot make a pipe");
    pid_t server = fork(); /* first, because DAT handles are not inherited */
    require(server >= 0, "cannot fork");
    if (server == 0) {
        set_up(adapter);
        serve(ends[1]);
    } else {
        struct invitation invitation;
        close(ends[1]);
        require(read(ends[0], &invitation, sizeof invitation) == sizeof invitation,
                "the server did not start; dat-info shows which adapters open");
        set_up(adapter);
        visit(&invitation, adapter);
        require(waitpid(server, &status, 0) == server && status == 0, "the server failed");
    }
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG)); /* frees everything that was made on it */
    return 0;
}
