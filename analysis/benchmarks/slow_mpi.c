// Preloaded, this makes MPI slow from outside haloperf: every MPI_Waitall takes SLOW_MPI_US longer.
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

int MPI_Waitall(int count, void* requests, void* statuses)
{
    static int (*real)(int, void*, void*);
    static double delay_us;
    if (!real) {
        real = dlsym(dlopen("libmpi.so.12", RTLD_LAZY | RTLD_NOLOAD), "PMPI_Waitall");
        delay_us = atof(getenv("SLOW_MPI_US"));
    }
    const int status = real(count, requests, statuses);
    for (const double until = now_us() + delay_us; now_us() < until;) {}
    return status;
}
