/* steps HOW COUNT: steps in which rank 0 sleeps 5 ms and rank 1 sleeps 25 ms. HOW chooses the exchange, or a mishap. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *how;
static int rank;
static MPI_Win window;

static int is(const char *name) { return strcmp(how, name) == 0; }

static __attribute__((noinline)) void exchange(int tag) {
    double edge = rank, halo = -1;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (is("blocking")) {
        if (rank == 1) MPI_Send(&edge, 1, MPI_DOUBLE, 0, tag, MPI_COMM_WORLD);
        else MPI_Recv(&halo, 1, MPI_DOUBLE, 1, tag, MPI_COMM_WORLD, statuses);
        MPI_Barrier(MPI_COMM_WORLD);
        return;
    }
    if (is("each")) { /* One request is done long before the other, and is still tested. */
        MPI_Recv_init(&halo, 1, MPI_DOUBLE, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Send_init(&edge, 1, MPI_DOUBLE, 1 - rank, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Startall(2, requests);
        for (int done[2] = {0, 0}; !done[0] || !done[1];)
            for (int index = 0; index < 2; index++) MPI_Test(&requests[index], &done[index], statuses);
        for (int index = 0; index < 2; index++) MPI_Request_free(&requests[index]);
        return;
    }
    MPI_Irecv(&halo, 1, MPI_DOUBLE, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&edge, 1, MPI_DOUBLE, 1 - rank, tag, MPI_COMM_WORLD, &requests[1]);
    for (int done = 0; !done && (is("poll") || is("doze"));) {
        MPI_Testall(2, requests, &done, statuses);
        if (is("doze")) usleep(200);
    }
    if (is("overlap")) { /* A failed poll, and then work that sleeps. */
        int is_there;
        MPI_Iprobe(1 - rank, 99, MPI_COMM_WORLD, &is_there, statuses);
        usleep(10000);
    }
    MPI_Waitall(2, requests, statuses);
    if (halo != 1 - rank) MPI_Abort(MPI_COMM_WORLD, 9);
}

static void *in_thread(void *unused) {
    MPI_Barrier(MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char **argv) {
    int level;
    static double exposed;
    how = argv[1];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (is("limited")) setrlimit(RLIMIT_FSIZE, &(struct rlimit){500000, 500000});
    if (is("fence")) MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int step = 0; step < atoi(argv[2]); step++) {
        if (is("rush") || is("limited")) { /* Two callers, from the same depth of the stack. */
            exchange(step % 30000);
            exchange(0);
            continue;
        }
        exchange(0);
        usleep(rank == 1 ? 25000 : 5000);
        if (is("fence")) MPI_Win_fence(0, window);
        if (is("thread")) {
            pthread_t thread;
            pthread_create(&thread, NULL, in_thread, NULL);
            pthread_join(thread, NULL);
        }
        if (step == 15 && rank == 1) {
            if (is("abort")) MPI_Abort(MPI_COMM_WORLD, 7);
            if (is("crash")) raise(SIGSEGV);
            if (is("kill")) kill(0, SIGKILL);
            if (is("terminate")) kill(getppid(), SIGTERM);
            if (is("close"))
                for (int file = 3; file < 200; file++) {
                    char link[32], target[4096] = "";
                    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
                    if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, ".calls"))
                        dup2(fileno(fopen("users_file", "w")), file);
                }
        }
    }
    if (is("fence")) MPI_Win_free(&window);
    if (rank == 0) puts("all steps are done");
    return MPI_Finalize();
}
