/* Preloaded in front of the recorder, this computes for a while before each call of one MPI function.
 *
 * Three phases of PHASE_S seconds take turns, so that one run holds all that is compared: no delay; DELAY_S on rank 1;
 * and half of that on both ranks. Build it with -DFUNCTION=MPI_Irecv or the like. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

#define TEXT(name) #name
#define NAME(name) TEXT(name)

static double now_s(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int FUNCTION(long a, long b, long c, long d, long e, long f, long g) {
    static int (*next)(long, long, long, long, long, long, long);
    static double delays_s[3], phase_s;
    if (!next) {
        next = dlsym(RTLD_NEXT, NAME(FUNCTION));
        phase_s = atof(getenv("PHASE_S"));
        int rank = atoi(getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("OMPI_COMM_WORLD_RANK"));
        delays_s[1] = rank == 1 ? atof(getenv("DELAY_S")) : 0;
        delays_s[2] = atof(getenv("DELAY_S")) / 2;
    }
    double start_s = now_s();
    while (now_s() < start_s + delays_s[(long)(start_s / phase_s) % 3]) continue;
    return next(a, b, c, d, e, f, g);
}
