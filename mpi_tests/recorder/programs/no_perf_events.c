/* Preloaded, this makes perf_event_open fail as it does where a site forbids it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    if (number != SYS_perf_event_open) return real(number, a, b, c, d, e, f);
    real(SYS_close, creat("perf_event_open_was_refused", 0600));
    errno = EACCES;
    return -1;
}
