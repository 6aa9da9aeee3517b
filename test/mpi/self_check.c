/* An ordinary MPI program that checks everything that it receives.
 *
 *   mpi_self_check LARGEST_BYTES REPEATS [PART...]
 *
 * With no part named it runs all but the last three of the table at the end. */
#define _GNU_SOURCE
#include <mpi.h>

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define REQUIRE(condition) require(condition, #condition, __LINE__)

static int rank, ranks, left, right, largest, repeats;
static char* program;

static void require(int condition, const char* text, int line) {
    if (!condition) {
        fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, text);
        MPI_Abort(WORLD, 3);
    }
}

static void* allocate(size_t count, size_t size) {
    void* memory = calloc(count + 1, size);
    REQUIRE(memory != NULL);
    return memory;
}

static int at_most(int size) {
    return size < largest ? size : largest;
}

static unsigned char byte_of(unsigned seed, unsigned at) {
    return ((seed * 40503U + at) * 2654435761U) >> 24;
}

static void fill(unsigned char* data, int size, unsigned seed) {
    for (int i = 0; i < size; ++i)
        data[i] = byte_of(seed, i);
}

static int holds(const unsigned char* data, int size, unsigned seed) {
    unsigned char difference = 0;
    for (int i = 0; i < size; ++i)
        difference |= data[i] ^ byte_of(seed, i);
    return difference == 0;
}

static int count_of(const MPI_Status* status) {
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

/* The first thing that every rank does is to call every other, so most of the connections cross. */
static void all_at_once(void) {
    MPI_Request* sends = allocate(ranks, sizeof(MPI_Request));
    for (int peer = 0; peer < ranks; ++peer)
        MPI_Isend(&rank, 1, MPI_INT, peer, 0, WORLD, &sends[peer]);
    for (int peer = 0, value; peer < ranks; ++peer) {
        MPI_Recv(&value, 1, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(value == peer);
    }
    MPI_Waitall(ranks, sends, MPI_STATUSES_IGNORE);
    free(sends);
}

static void pass_round(unsigned char* out, unsigned char* in, int size, int tag) {
    MPI_Status status;
    fill(out, size, rank + size + tag);
    in[size] = 0xa5;
    MPI_Sendrecv(out, size, MPI_BYTE, right, tag, in, size + 1, MPI_BYTE, left, tag, WORLD, &status);
    REQUIRE(count_of(&status) == size && holds(in, size, left + size + tag) && in[size] == 0xa5);
}

static void sizes(void) {
    unsigned char *out = allocate(largest + 1, 1), *in = allocate(largest + 3, 1);
    for (int size = 0; size < largest; size += size / 2 + 1)
        pass_round(out + 1, in + 3, size, 1);
    pass_round(out, in, largest, 1);
    /* Each side of the points where the transport changes its buffer or its protocol. */
    for (int below = 0; below <= 64; below += repeats < 20 ? 16 : 1) {
        pass_round(out, in, at_most(256 - below), 2);
        pass_round(out, in, at_most(8192 - below), 2);
        pass_round(out, in, at_most(65536 - below), 2);
    }
    free(out);
    free(in);
}

/* A cached registration must not outlive its mapping, nor need the right to write to a send buffer. */
static void mappings(void) {
    const int size = at_most(1 << 18);
    for (int round = 0; round < 4; ++round) {
        unsigned char* out = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(out != MAP_FAILED);
        unsigned char* in = out + size;
        fill(out, size, rank * 4 + round);
        REQUIRE(mprotect(out, size, PROT_READ) == 0);
        MPI_Sendrecv(out, size, MPI_BYTE, right, 0, in, size, MPI_BYTE, left, 0, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, size, left * 4 + round));
        munmap(out, 2 * size);
    }
}

static void strided(void) {
    for (int count = 1; count <= at_most(1 << 22) / 4; count *= 7) {
        int *out = allocate(3 * count, sizeof(int)), *in = allocate(2 * count, sizeof(int));
        MPI_Datatype every_third, every_second;
        MPI_Type_vector(count, 1, 3, MPI_INT, &every_third);
        MPI_Type_vector(count, 1, 2, MPI_INT, &every_second);
        MPI_Type_commit(&every_third);
        MPI_Type_commit(&every_second);
        for (int i = 0; i < 3 * count; ++i)
            out[i] = rank + i;
        MPI_Sendrecv(out, 1, every_third, right, 0, in, 1, every_second, left, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; ++i)
            REQUIRE(in[2 * i] == left + 3 * i && in[2 * i + 1] == 0);
        MPI_Sendrecv(out, count, MPI_INT, right, 0, in, 1, every_second, left, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; ++i)
            REQUIRE(in[2 * i] == left + i);
        MPI_Type_free(&every_third);
        MPI_Type_free(&every_second);
        free(out);
        free(in);
    }
}

enum { LONGEST_IN_FLOOD = 70000 };

static int flood_size(int message) {
    return at_most(message % 50 == 49 ? LONGEST_IN_FLOOD : message % 3 ? 8 : 3000);
}

/* All ranks flood rank 0, which starts late and receives with wildcards. Odd ranks do not wait between sends.
 */
static void flood(void) {
    const int messages = 20 * repeats;
    if (rank == 0) {
        int* next = allocate(ranks, sizeof(int));
        unsigned char* in = allocate(LONGEST_IN_FLOOD, 1);
        usleep(200000);
        for (int i = 0; i < messages * (ranks - 1); ++i) {
            MPI_Status status;
            MPI_Recv(in, LONGEST_IN_FLOOD, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            const int message = next[status.MPI_SOURCE]++;
            REQUIRE(status.MPI_TAG == message && count_of(&status) == flood_size(message));
            REQUIRE(holds(in, flood_size(message), status.MPI_SOURCE + message));
        }
        free(next);
        free(in);
        return;
    }
    MPI_Request* sends = allocate(messages, sizeof(MPI_Request));
    unsigned char** out = allocate(messages, sizeof(void*));
    for (int message = 0; message < messages; ++message) {
        out[message] = allocate(flood_size(message), 1);
        fill(out[message], flood_size(message), rank + message);
        MPI_Isend(out[message], flood_size(message), MPI_BYTE, 0, message, WORLD, &sends[message]);
        if (rank % 2 == 0)
            MPI_Wait(&sends[message], MPI_STATUS_IGNORE);
    }
    MPI_Waitall(messages, sends, MPI_STATUSES_IGNORE);
    for (int message = 0; message < messages; ++message)
        free(out[message]);
    free(out);
    free(sends);
}

static void collectives(void) {
    for (int count = 1; count <= at_most(1 << 18) / 4; count *= 16) {
        int *out = allocate(count * ranks, sizeof(int)), *in = allocate(count * ranks, sizeof(int));
        for (int i = 0; i < count * ranks; ++i)
            out[i] = i + 7 * rank;
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int i = 0; i < count * ranks; ++i)
            REQUIRE(in[i] == rank * count + i % count + 7 * (i / count));
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int i = 0; i < count * ranks; ++i)
            REQUIRE(in[i] == i % count + 7 * (i / count));
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < count; ++i)
            REQUIRE(in[i] == ranks * i + 7 * ranks * (ranks - 1) / 2);
        MPI_Bcast(out, count, MPI_INT, ranks - 1, WORLD);
        for (int i = 0; i < count; ++i)
            REQUIRE(out[i] == i + 7 * (ranks - 1));
        free(out);
        free(in);
    }
}

static void put_and_get(MPI_Win window, unsigned char* exposed, int capacity) {
    unsigned char* local = allocate(capacity, 1);
    for (int size = 1; size <= capacity; size *= 32) {
        fill(local, size, rank + size);
        MPI_Win_fence(0, window);
        MPI_Put(local, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        REQUIRE(holds(exposed, size, left + size));
        MPI_Get(local, size, MPI_BYTE, left, 0, size, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        REQUIRE(holds(local, size, (left + ranks - 1) % ranks + size));
    }
    free(local);
}

/* Every rank works on the last rank's counters, under passive-target locks. */
static void contend(MPI_Win window, int64_t* counters) {
    enum { TICKETS, SUM, LOCKED, WINNER, GREATEST, COUNTERS };
    const int owner = ranks - 1, rounds = repeats < 10 ? repeats : 10;
    const int64_t one = 1, zero = 0, me = rank + 1, total = ranks * rounds;
    int64_t mine[2] = {0, 0}, all[2], value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memset(counters, 0, COUNTERS * sizeof(int64_t));
    MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
    for (int round = 0; round < rounds; ++round) {
        MPI_Win_lock(MPI_LOCK_SHARED, owner, 0, window);
        MPI_Fetch_and_op(&one, &value, MPI_INT64_T, owner, 8 * TICKETS, MPI_SUM, window);
        MPI_Win_flush(owner, window);
        mine[0] += value;
        MPI_Accumulate(&me, 1, MPI_INT64_T, owner, 8 * SUM, 1, MPI_INT64_T, MPI_SUM, window);
        MPI_Accumulate(&me, 1, MPI_INT64_T, owner, 8 * GREATEST, 1, MPI_INT64_T, MPI_MAX, window);
        MPI_Compare_and_swap(&me, &zero, &value, MPI_INT64_T, owner, 8 * WINNER, window);
        MPI_Win_unlock(owner, window);
        mine[1] += value == 0;

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, window);
        MPI_Get(&value, 1, MPI_INT64_T, owner, 8 * LOCKED, 1, MPI_INT64_T, window);
        MPI_Win_flush(owner, window);
        ++value;
        MPI_Put(&value, 1, MPI_INT64_T, owner, 8 * LOCKED, 1, MPI_INT64_T, window);
        MPI_Win_unlock(owner, window);
    }
    MPI_Allreduce(mine, all, 2, MPI_INT64_T, MPI_SUM, WORLD);
    REQUIRE(all[0] == total * (total - 1) / 2 && all[1] == 1);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    if (rank == owner)
        REQUIRE(counters[TICKETS] == total && counters[LOCKED] == total && counters[GREATEST] == ranks &&
                counters[SUM] == total * (ranks + 1) / 2);
    MPI_Win_unlock(rank, window);
}

static void one_sided(void) {
    const int capacity = at_most(1 << 20);
    void *own = allocate(capacity, 1), *exposed = own;
    for (int allocated_by_mpi = 0; allocated_by_mpi <= 1; ++allocated_by_mpi) {
        MPI_Win window;
        if (allocated_by_mpi)
            MPI_Win_allocate(capacity, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
        else
            MPI_Win_create(exposed, capacity, 1, MPI_INFO_NULL, WORLD, &window);
        put_and_get(window, exposed, capacity);
        contend(window, exposed);
        MPI_Win_free(&window);
    }
    free(own);
}

static void* thread_ring(void* tag) {
    unsigned char *out = allocate(100000, 1), *in = allocate(100001, 1);
    for (int round = 0; round < repeats; ++round)
        pass_round(out, in, at_most(round % 4 == 3 ? 100000 - round : round * 37 % 5000), (int)(intptr_t)tag);
    free(out);
    free(in);
    return NULL;
}

static void threads(void) {
    pthread_t thread[3];
    for (intptr_t i = 0; i < 3; ++i)
        REQUIRE(pthread_create(&thread[i], NULL, thread_ring, (void*)i) == 0);
    for (int i = 0; i < 3; ++i)
        pthread_join(thread[i], NULL);
}

/* Ranks 0 and 1 talk, and no others. */
static void one_pair(void) {
    int other = -1;
    if (rank < 2) {
        MPI_Sendrecv(&rank, 1, MPI_INT, !rank, 0, &other, 1, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(other == !rank);
    }
}

/* Rank 1 dies while rank 0 waits for it. */
static void death(void) {
    int never;
    one_pair();
    MPI_Barrier(WORLD);
    if (rank == 1)
        raise(SIGKILL);
    MPI_Recv(&never, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* A child job answers and finalizes, and its parent carries on. */
static void spawn(void) {
    MPI_Comm other;
    int pid = getpid();
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Send(&pid, 1, MPI_INT, 0, 0, other);
        MPI_Comm_disconnect(&other);
        return;
    }
    char* arguments[] = {"4096", "1", "spawn", NULL};
    MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    if (rank == 0)
        MPI_Recv(&pid, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&other);
    for (int found; rank == 0 && kill(pid, 0) == 0; usleep(1000))
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    sizes();
}

static const struct {
    const char* name;
    void (*run)(void);
} parts[] = {{"all-at-once", all_at_once},
             {"sizes", sizes},
             {"mappings", mappings},
             {"strided", strided},
             {"flood", flood},
             {"collectives", collectives},
             {"one-sided", one_sided},
             {"threads", threads},
             {"one-pair", one_pair},
             {"death", death},
             {"spawn", spawn}};
enum { PARTS = sizeof parts / sizeof *parts, USUAL_PARTS = PARTS - 3 };

static int wanted(const char* name, int argc, char** argv) {
    for (int i = 3; i < argc; ++i)
        if (strcmp(argv[i], name) == 0)
            return 1;
    return 0;
}

int main(int argc, char** argv) {
    if (argc < 3)
        return 2;
    program = argv[0];
    largest = (int)strtol(argv[1], NULL, 10);
    repeats = (int)strtol(argv[2], NULL, 10);
    const int level = argc == 3 || wanted("threads", argc, argv) ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided, done = 0;
    MPI_Init_thread(&argc, &argv, level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    REQUIRE(provided >= level);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    for (int i = 0; i < PARTS; ++i) {
        if (argc == 3 ? i >= USUAL_PARTS : !wanted(parts[i].name, argc, argv))
            continue;
        if (done++ > 0)
            MPI_Barrier(WORLD);
        const double start = MPI_Wtime();
        parts[i].run();
        if (rank == 0)
            printf("%s: %.2f s\n", parts[i].name, MPI_Wtime() - start);
    }
    REQUIRE(argc == 3 || done == argc - 3);
    MPI_Finalize();
    if (rank == 0)
        printf("passed on %d ranks\n", ranks);
    return 0;
}
