/* What MPI's users time, on any even number of ranks. Rank 0 prints "figure value".
 *
 *   mpi-figures KIND [FIGURE...]
 *
 * The kind `loops` is hot loops between pairs, `steps` is pairs that compute between their messages, and in
 * `crowd` all ranks talk. Names that end in _us are times, and _KiB is a rank's memory. The others are rates,
 * summed over all pairs. Where a pair has cores of its own on one host, two more numbers follow: the
 * microseconds that a cache line took between the first two ranks, before and after the figure. */
#include <mpi.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD

enum { KIB = 1 << 10, MIB = 1 << 20, BURST = 64 };

static int rank, ranks, partner;
static char *out, *in;
static MPI_Win window = MPI_WIN_NULL;

static void bounce(int bytes) {
    if (rank % 2 == 1)
        MPI_Recv(in, bytes, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(out, bytes, MPI_BYTE, partner, 0, WORLD);
    if (rank % 2 == 0)
        MPI_Recv(in, bytes, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
}

static void burst(int bytes) {
    MPI_Request requests[BURST];
    for (int i = 0; i < BURST; ++i) {
        if (rank % 2 == 1)
            MPI_Irecv(in, bytes, MPI_BYTE, partner, 0, WORLD, &requests[i]);
        else
            MPI_Isend(out, bytes, MPI_BYTE, partner, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    if (rank % 2 == 1)
        MPI_Send(NULL, 0, MPI_BYTE, partner, 1, WORLD);
    else
        MPI_Recv(NULL, 0, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
}

static void allreduce(int bytes) {
    MPI_Allreduce(out, in, bytes / 8, MPI_INT64_T, MPI_BXOR, WORLD);
}

static void alltoall(int bytes) {
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD);
}

static void put(int bytes) {
    MPI_Put(out, bytes, MPI_BYTE, partner, 0, bytes, MPI_BYTE, window);
    MPI_Win_flush(partner, window);
}

static void require(int condition) {
    if (!condition)
        MPI_Abort(WORLD, 1);
}

struct figure {
    const char *kind, *name;
    double (*measure)(const struct figure*); /* gives 0 if the transport cannot do it */
    int bytes;
    void (*step)(int bytes);
    double amount; /* what it means depends on `measure` */
};

/* The slowest rank's mean over the first run that takes a tenth of a second. */
static double microseconds_of(const struct figure* figure) {
    figure->step(figure->bytes);
    for (long count = 2;; count *= 2) {
        MPI_Barrier(WORLD);
        const double start = MPI_Wtime();
        for (long i = 0; i < count; ++i)
            figure->step(figure->bytes);
        double seconds = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        if (seconds > 0.1)
            return seconds / (double)count * 1e6;
    }
}

/* Of `amount` steps. */
static double time_of(const struct figure* figure) {
    return microseconds_of(figure) * figure->amount;
}

/* A step of one pair moves `amount`. */
static double rate_of(const struct figure* figure) {
    const double time = microseconds_of(figure);
    for (int i = 0; rank % 2 == 1 && i < figure->bytes; ++i)
        require(in[i] == (char)(partner + 1));
    return ranks * 0.5 * figure->amount / time;
}

static double time_in_window(const struct figure* figure) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (MPI_Win_create(in, MIB, 1, MPI_INFO_NULL, WORLD, &window) != MPI_SUCCESS)
        return 0;
    MPI_Win_lock_all(0, window);
    const double time = microseconds_of(figure);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return time;
}

/* Swaps a halo with the partner, reads it, and reduces a number. */
static int halo(int bytes, char expected, int number) {
    MPI_Request requests[2];
    MPI_Irecv(in, bytes, MPI_BYTE, partner, 0, WORLD, &requests[0]);
    MPI_Isend(out, bytes, MPI_BYTE, partner, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < bytes; i += 64)
        require(in[i] == expected);
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_MAX, WORLD);
    return number;
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* The median time of a halo after `amount` seconds of computing, at the rank that comes to it last. */
static double time_after_computing(const struct figure* figure) {
    enum { STEPS = 41 };
    double times[STEPS];
    for (int step = 0; step < STEPS; ++step) {
        for (const double end = MPI_Wtime() + figure->amount; MPI_Wtime() < end;) {
        }
        memset(out, rank + step, figure->bytes);
        const double start = MPI_Wtime();
        halo(figure->bytes, (char)(partner + step), 0);
        times[step] = MPI_Wtime() - start;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, STEPS, MPI_DOUBLE, MPI_MIN, WORLD);
    qsort(times, STEPS, sizeof *times, ascending);
    return times[STEPS / 2] * 1e6;
}

static void* compute(void* unused) {
    for (;;)
        pthread_testcancel();
    return unused;
}

/* The mean time of a halo over `amount` seconds, while a thread computes on the core of every second rank. */
static double time_beside_thread(const struct figure* figure) {
    pthread_t thread = 0;
    const int has_thread = rank % 2;
    long count = 1;
    memset(out, rank, figure->bytes);
    require(!has_thread || pthread_create(&thread, NULL, compute, NULL) == 0);
    const double start = MPI_Wtime();
    while (!halo(figure->bytes, (char)partner, MPI_Wtime() > start + figure->amount))
        ++count;
    const double time = (MPI_Wtime() - start) / (double)count * 1e6;
    require(!has_thread || (pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0));
    return time;
}

/* The slowest rank's mean time of a round, in which each swaps a message with up to `amount` ranks on either
 * side. No rank goes on to the next figure, and takes the cores, while another is still being timed. */
static double time_of_rounds(const struct figure* figure, int untimed, int rounds) {
    const int reach = figure->amount < ranks * 0.5 ? (int)figure->amount : (ranks - 1) / 2;
    const int bytes = figure->bytes;
    MPI_Request* const requests = malloc((4 * reach + 1) * sizeof(MPI_Request));
    double start = 0;
    for (int round = -untimed; round < rounds; ++round) {
        if (round == 0) {
            MPI_Barrier(WORLD);
            start = MPI_Wtime();
        }
        memset(out, rank + round, bytes);
        for (int i = 0; i < 2 * reach; ++i) {
            const int ahead = i % 2 == 0 ? i / 2 + 1 : ranks - i / 2 - 1;
            MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, (rank + ranks - ahead) % ranks, i, WORLD,
                      &requests[2 * i]);
            MPI_Isend(out, bytes, MPI_BYTE, (rank + ahead) % ranks, i, WORLD, &requests[2 * i + 1]);
        }
        MPI_Waitall(4 * reach, requests, MPI_STATUSES_IGNORE);
        require(reach == 0 || in[bytes - 1] == (char)((rank + ranks - 1) % ranks + round));
    }
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    free(requests);
    return seconds / rounds * 1e6;
}

static double time_of_round(const struct figure* figure) {
    return time_of_rounds(figure, 5, figure->amount < ranks * 0.5 ? 100 : 20);
}

/* It makes the connections. */
static double time_of_first_round(const struct figure* figure) {
    return time_of_rounds(figure, 0, 1);
}

/* The mean of the ranks' peaks. */
static double resident_memory(const struct figure* figure) {
    (void)figure;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    MPI_Allreduce(MPI_IN_PLACE, &usage.ru_maxrss, 1, MPI_LONG, MPI_SUM, WORLD);
    return (double)usage.ru_maxrss / ranks;
}

/* Null unless all ranks are on one host. It lasts until they finalize. */
static atomic_long* share_word(void) {
    MPI_Comm host = MPI_COMM_NULL;
    int neighbours = 0;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    if (neighbours != ranks)
        return NULL;
    MPI_Win shared = MPI_WIN_NULL;
    atomic_long* word = NULL;
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Win_allocate_shared(sizeof *word, 1, MPI_INFO_NULL, host, &word, &shared);
    *word = 0;
    MPI_Win_shared_query(shared, 0, &size, &unit, &word);
    MPI_Barrier(WORLD);
    return word;
}

static double time_of_cache_line(atomic_long* word) {
    enum { TRIPS = 2000 };
    static long turns;
    double start = 0;
    for (int trip = 0; word && rank < 2 && trip <= TRIPS; ++trip, turns += 2) {
        while (*word != turns + rank) {
        }
        atomic_store_explicit(word, turns + rank + 1, memory_order_release);
        if (trip == 1)
            start = MPI_Wtime();
    }
    return (MPI_Wtime() - start) / (2 * TRIPS) * 1e6;
}

static const struct figure figures[] = {
    {"loops", "latency_8B_us", time_of, 8, bounce, 0.5},
    {"loops", "latency_4KiB_us", time_of, 4 * KIB, bounce, 0.5},
    {"loops", "latency_32KiB_us", time_of, 32 * KIB, bounce, 0.5},
    {"loops", "rate_8B_millions", rate_of, 8, burst, BURST},
    {"loops", "bandwidth_1MiB_MiB", rate_of, MIB, burst, BURST * 1e6},
    {"loops", "allreduce_8B_us", time_of, 8, allreduce, 1},
    {"loops", "allreduce_1MiB_us", time_of, MIB, allreduce, 1},
    {"loops", "alltoall_8B_us", time_of, 8, alltoall, 1},
    {"loops", "alltoall_64KiB_us", time_of, 64 * KIB, alltoall, 1},
    {"loops", "put_flush_8B_us", time_in_window, 8, put, 0},
    {"steps", "step_200us_4KiB_us", time_after_computing, 4 * KIB, NULL, 200e-6},
    {"steps", "step_200us_128KiB_us", time_after_computing, 128 * KIB, NULL, 200e-6},
    {"steps", "step_3ms_8B_us", time_after_computing, 8, NULL, 3e-3},
    {"steps", "step_3ms_32KiB_us", time_after_computing, 32 * KIB, NULL, 3e-3},
    {"steps", "step_3ms_1MiB_us", time_after_computing, MIB, NULL, 3e-3},
    {"steps", "step_15ms_4KiB_us", time_after_computing, 4 * KIB, NULL, 15e-3},
    {"steps", "beside_a_thread_4KiB_us", time_beside_thread, 4 * KIB, NULL, 0.3},
    {"crowd", "6_neighbours_4KiB_us", time_of_round, 4 * KIB, NULL, 3},
    {"crowd", "first_all_to_all_us", time_of_first_round, KIB, NULL, 1e9},
    {"crowd", "all_to_all_1KiB_us", time_of_round, KIB, NULL, 1e9},
    {"crowd", "all_to_all_16KiB_us", time_of_round, 16 * KIB, NULL, 1e9},
    {"crowd", "memory_KiB", resident_memory, 0, NULL, 0}};

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    partner = rank ^ 1;
    const size_t room = MIB + (size_t)ranks * 64 * KIB;
    out = malloc(room);
    in = malloc(room);
    if (argc < 2 || ranks % 2 != 0 || !out || !in)
        return MPI_Abort(WORLD, 2);
    atomic_long* word_for_probes = NULL;
    /* A crowd's memory is counted, so it touches only what it uses. */
    if (strcmp(argv[1], "crowd") != 0) {
        word_for_probes = share_word();
        memset(out, rank + 1, room);
        memset(in, 0, room);
    }
    for (const struct figure* figure = figures; figure != figures + sizeof figures / sizeof *figures;
         ++figure) {
        int wanted = argc == 2;
        for (int word = 2; word < argc; ++word)
            wanted |= strcmp(argv[word], figure->name) == 0;
        if (!wanted || strcmp(argv[1], figure->kind) != 0)
            continue;
        const double before = time_of_cache_line(word_for_probes);
        const double value = figure->measure(figure);
        const double after = time_of_cache_line(word_for_probes);
        if (rank == 0 && value != 0)
            printf(word_for_probes ? "%s %.5g %.3g %.3g\n" : "%s %.5g\n", figure->name, value, before, after);
        fflush(stdout);
    }
    return MPI_Finalize();
}
