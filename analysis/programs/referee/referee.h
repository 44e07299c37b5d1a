/* What the referee's programs share: declared work, a grid of ranks, and a log of their MPI calls.
 *
 * SMPI runs all ranks in one process on a simulated clock, where haloperf's preloaded recorder cannot work. So each
 * program notes its own calls, and analysis/benchmarks/smpi.py writes them in the recorder's format.
 *
 * Arguments: the number of steps, the file for the log or "-" for none, and seconds of work in each step that do not
 * shrink with more ranks. Rank 0 prints the mean step and the mean work, without the first step.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum function { IRECV, ISEND, WAITALL, SENDRECV, ALLREDUCE };
enum { NOBODY = -1, MOST_STEPS = 100, LARGEST_MESSAGE = 1 << 21 };
#define FLOPS 1e9 /* The speed of the platform's cores. */

struct call {
    int32_t rank, function, caller_line, line, to, from, tag, bytes;
    double start_s, end_s;
};

/* SMPI gives each rank its own copy of these. */
static int rank, ranks, steps, steps_begun, caller_line, call_count;
static int dimensions, shape[3], place[3], is_periodic;
static double fixed_s, work_s, begun_s[MOST_STEPS + 1];
static const char *log_name;
static struct call *calls;
static char *buffer;
static uint64_t seed;

static void begin(int *argc, char ***argv, int its_dimensions, int periodic) {
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    steps = atoi((*argv)[1]);
    log_name = (*argv)[2];
    fixed_s = atof((*argv)[3]);
    if (steps < 2 || steps > MOST_STEPS) MPI_Abort(MPI_COMM_WORLD, 2);
    dimensions = its_dimensions;
    is_periodic = periodic;
    MPI_Dims_create(ranks, dimensions, shape);
    for (int axis = dimensions - 1, rest = rank; axis >= 0; rest /= shape[axis--]) place[axis] = rest % shape[axis];
    buffer = SMPI_SHARED_MALLOC(2 * LARGEST_MESSAGE);
    seed = 1000003ull * ranks + rank;
}

/* The rank that lies some places away along each axis, or NOBODY. */
static int neighbour(const int *offsets) {
    int other = 0;
    for (int axis = 0; axis < dimensions; axis++) {
        int there = place[axis] + offsets[axis];
        if (!is_periodic && (there < 0 || there >= shape[axis])) return NOBODY;
        other = other * shape[axis] + (there + shape[axis]) % shape[axis];
    }
    return other;
}

/* This rank's part of some points along an axis. */
static int share(int points, int axis) { return points / shape[axis] + (place[axis] < points % shape[axis]); }

/* From 0 to 1, by Steele, Lea and Flood's SplitMix64. */
static double uniform(void) {
    uint64_t z = seed += 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return ((z ^ z >> 31) >> 11) * 0x1p-53;
}

/* Work for about that long. Each piece is off by up to 6 %, with a standard deviation of 2 %. */
static void work(double seconds) {
    seconds *= 1 + 0.04 * (uniform() + uniform() + uniform() - 1.5);
    if (steps_begun > 1) work_s += seconds;
    smpi_execute_flops(seconds * FLOPS);
}

static int next_step(void) {
    if (steps_begun && fixed_s) work(fixed_s);
    begun_s[steps_begun] = MPI_Wtime();
    return steps_begun++ < steps;
}

static void note(enum function function, int line, int to, int from, int tag, int bytes, double start_s) {
    if (*log_name == '-') return;
    if (call_count % 1024 == 0) calls = realloc(calls, (call_count + 1024) * sizeof *calls);
    calls[call_count++] = (struct call){rank, function, caller_line, line, to, from, tag, bytes, start_s, MPI_Wtime()};
}

#define NOTED(function, to, from, tag, bytes, call)                                                                    \
    do {                                                                                                               \
        double start_s = MPI_Wtime();                                                                                  \
        call;                                                                                                          \
        note(function, __LINE__, to, from, tag, bytes, start_s);                                                       \
    } while (0)
/* A call from main, whose line tells the call sites apart as a stack would. */
#define FROM_MAIN(call) (caller_line = __LINE__, call)

/* Exchange with the neighbours at some offsets, all at once. Each offset stands next to its opposite. */
static void exchange(int count, const int (*offsets)[3], const int *bytes) {
    MPI_Request requests[52];
    int posted = 0;
    for (int k = 0; k < count; k++) {
        int from = neighbour(offsets[k]);
        if (from == NOBODY || from == rank) continue;
        NOTED(IRECV, NOBODY, from, k ^ 1, 0,
              MPI_Irecv(buffer, LARGEST_MESSAGE, MPI_BYTE, from, k ^ 1, MPI_COMM_WORLD, &requests[posted++]));
    }
    for (int k = 0; k < count; k++) {
        int to = neighbour(offsets[k]);
        if (to == NOBODY || to == rank) continue;
        NOTED(ISEND, to, NOBODY, k, bytes[k],
              MPI_Isend(buffer + LARGEST_MESSAGE, bytes[k], MPI_BYTE, to, k, MPI_COMM_WORLD, &requests[posted++]));
    }
    NOTED(WAITALL, NOBODY, NOBODY, 0, 0, MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE));
}

/* Pass one message on along an axis. */
static void shift(int axis, int direction, int bytes) {
    int ahead[3] = {0}, behind[3] = {0};
    ahead[axis] = direction;
    behind[axis] = -direction;
    int to = neighbour(ahead), from = neighbour(behind);
    NOTED(SENDRECV, to, from, 0, bytes,
          MPI_Sendrecv(buffer + LARGEST_MESSAGE, bytes, MPI_BYTE, to == NOBODY ? MPI_PROC_NULL : to, 0, buffer,
                       LARGEST_MESSAGE, MPI_BYTE, from == NOBODY ? MPI_PROC_NULL : from, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE));
}

static void allreduce(void) {
    double own = rank, sum;
    NOTED(ALLREDUCE, NOBODY, NOBODY, 0, 8, MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
}

static int end(void) {
    /* No rank goes on before all have ended, so that the reductions below disturb no step. */
    smpi_execute_flops(10 * FLOPS);
    double own_s[2] = {begun_s[1], begun_s[steps]}, last_s[2], all_work_s;
    MPI_Reduce(own_s, last_s, 2, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    MPI_Reduce(&work_s, &all_work_s, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%.9e %.9e\n", (last_s[1] - last_s[0]) / (steps - 1), all_work_s / ranks / (steps - 1));
    if (call_count) {
        FILE *file = fopen(log_name, "ab");
        if (!file || fwrite(calls, sizeof *calls, call_count, file) != (size_t)call_count || fclose(file))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
