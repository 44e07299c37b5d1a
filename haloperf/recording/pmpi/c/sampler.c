/* Telling a Python program's time in the interpreter from its time in native code, by sampling where it runs.
 *
 * Both timers count only the thread's own CPU time, so their signal never cuts a sleep or a system call short. The
 * signal is SIGURG, which does nothing if the program should take the handler away.
 */
#include "recorder.h"

#include <fcntl.h>
#include <link.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

int64_t python_ns, unseen_ns;

static const int64_t PERIOD_NS = 1709000; /* No round number, so that it keeps step with no program. */
enum { MOST_RANGES = 4096, MOST_STACK_WORDS = 256 };

enum code {
    NATIVE,
    INTERPRETER,
    GLUE,    /* Python's overhead while it holds the interpreter's lock. NumPy lets go of that in long loops. */
    RUNTIME, /* It works for whoever called it. */
    MPI,     /* Outside a wrapper, this is a call that went past the recorder. */
};
static const struct {
    const char *part_of_path;
    enum code code;
} KNOWN_CODE[] = {
    {"/lib-dynload/", GLUE}, {"/mpi4py/", GLUE}, {"/numpy/", GLUE}, {"/cupy/", GLUE}, {"/numba/_", GLUE},
    {"_cffi_backend", GLUE}, {"/libffi", GLUE}, {"libhaloperf", GLUE},
    {"/libc.so", RUNTIME}, {"/libc-", RUNTIME}, {"/libm.so", RUNTIME}, {"/libm-", RUNTIME}, {"/libpthread", RUNTIME},
    {"/ld-", RUNTIME}, {"linux-vdso", RUNTIME},
    {"/libmpi", MPI}, {"/libopen-pal", MPI}, {"/mca_", MPI}, {"/libuc", MPI}, {"/libfabric", MPI},
};

static struct range {
    word first, end;
    enum code code;
} ranges[MOST_RANGES];
static volatile size_t range_count;
static unsigned long long load_count;

static enum { NOT_STARTED, BY_EVENT, BY_TICK, UNAVAILABLE } method;
static int event_file = -1;
static timer_t tick_timer;
static int64_t last_tick_cpu_ns;
static word stack_bottom, stack_top;

/* ---- What lies where ---- */

static int add_ranges(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    size_t *count = data;
    enum code code = NATIVE;
    for (size_t index = 0; index < LENGTH(KNOWN_CODE) && code == NATIVE; index++)
        if (strstr(object->dlpi_name, KNOWN_CODE[index].part_of_path)) code = KNOWN_CODE[index].code;
    for (int index = 0; index < object->dlpi_phnum && *count < MOST_RANGES; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        word first = object->dlpi_addr + segment->p_vaddr, end = first + segment->p_memsz;
        bool is_interpreter = first <= (word)interpreter_address && (word)interpreter_address < end;
        ranges[(*count)++] = (struct range){first, end, is_interpreter ? INTERPRETER : code};
    }
    return 0;
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = object->dlpi_adds + object->dlpi_subs;
    return 1;
}

static int by_address(const void *left, const void *right) {
    return ((const struct range *)left)->first < ((const struct range *)right)->first ? -1 : 1;
}

static const struct range *range_of(word address) {
    size_t low = 0, high = range_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (address < ranges[middle].first) high = middle;
        else if (address >= ranges[middle].end) low = middle + 1;
        else return &ranges[middle];
    }
    return NULL;
}

/* ---- Taking a sample ---- */

/* Unwinding is not safe in a signal handler, so the caller is taken from the first address of code on the stack. */
static enum code callers_code(word stack_pointer) {
    if (stack_pointer < stack_bottom) return NATIVE;
    const word *slot = (const word *)stack_pointer;
    for (int depth = 0; depth < MOST_STACK_WORDS && (word)(slot + depth) < stack_top; depth++) {
        const struct range *range = range_of(slot[depth]);
        if (range && range->code != RUNTIME) return range->code;
    }
    return NATIVE;
}

static enum code interrupted_code(const ucontext_t *context) {
#ifdef __x86_64__
    word address = context->uc_mcontext.gregs[REG_RIP], stack_pointer = context->uc_mcontext.gregs[REG_RSP];
#else
    word address = context->uc_mcontext.pc, stack_pointer = context->uc_mcontext.sp;
#endif
    const struct range *range = range_of(address);
    enum code code = range ? range->code : NATIVE; /* Code that was compiled just in time has no range. */
    if (code == RUNTIME) {
        code = callers_code(stack_pointer);
        if (code == INTERPRETER) code = GLUE; /* ctypes may have called the runtime directly. */
    }
    if (code == GLUE) return holds_python_lock() ? INTERPRETER : NATIVE;
    return code;
}

static void take_sample(int number, siginfo_t *details, void *context) {
    (void)number, (void)details;
    if (!this_thread.is_recorded) return;
    int64_t weight_ns = PERIOD_NS;
    if (method == BY_TICK) {
        int64_t cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
        weight_ns = cpu_ns - last_tick_cpu_ns;
        last_tick_cpu_ns = cpu_ns;
    }
    if (this_thread.depth > 0) return;
    enum code code = interrupted_code(context);
    if (code == INTERPRETER) __atomic_fetch_add(&python_ns, weight_ns, __ATOMIC_RELAXED);
    if (code == MPI) __atomic_fetch_add(&unseen_ns, weight_ns, __ATOMIC_RELAXED);
}

/* ---- The timers ---- */

static bool start_event(pid_t thread) {
    struct perf_event_attr event = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof event, .config = PERF_COUNT_SW_TASK_CLOCK,
        .sample_period = PERIOD_NS, .exclude_kernel = 1, .exclude_hv = 1,
    };
    event_file = syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (event_file < 0) return false;
    struct f_owner_ex owner = {F_OWNER_TID, thread};
    if (!fcntl(event_file, F_SETOWN_EX, &owner) && !fcntl(event_file, F_SETSIG, SIGURG) &&
        !fcntl(event_file, F_SETFL, O_ASYNC))
        return true;
    close(event_file);
    return false;
}

/* Many machines forbid perf events. This timer is always allowed, but fires only at the kernel's ticks. */
static bool start_ticks(pid_t thread) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
    event._sigev_un._tid = thread;
    struct itimerspec period = {{0, PERIOD_NS}, {0, PERIOD_NS}};
    last_tick_cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
    return !timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &tick_timer) && !timer_settime(tick_timer, 0, &period, NULL);
}

static void find_stack(void) {
    pthread_attr_t attributes;
    void *bottom = NULL;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    stack_bottom = (word)bottom;
    stack_top = stack_bottom + size;
}

static bool is_handler_ours(void) {
    struct sigaction action;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return !sigaction(SIGURG, NULL, &action) && action.sa_sigaction == take_sample && !sigismember(&blocked, SIGURG);
}

static void report(int64_t period_ns) { write_fact("{\"type\":\"sampler\",\"period_ns\":%d}", period_ns); }

static void start_sampler(void) {
    struct sigaction before, action = {.sa_sigaction = take_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
    pid_t thread = syscall(SYS_gettid);
    struct timespec tick = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    find_stack();

    method = UNAVAILABLE;
    if (!sigaction(SIGURG, NULL, &before) && before.sa_handler == SIG_DFL && !sigaction(SIGURG, &action, NULL)) {
        if (start_event(thread)) method = BY_EVENT;
        else if (start_ticks(thread)) method = BY_TICK;
    }
    int64_t tick_period_ns = tick.tv_nsec > PERIOD_NS ? tick.tv_nsec : PERIOD_NS;
    report(method == BY_EVENT ? PERIOD_NS : method == BY_TICK ? tick_period_ns : 0);
}

void stop_sampler(void) {
    if (method == BY_EVENT) close(event_file);
    if (method == BY_TICK) timer_delete(tick_timer);
    method = UNAVAILABLE;
}

/* Start once an interpreter runs, and follow the libraries that the program loads. */
void update_sampler(void) {
    if ((method == BY_EVENT || method == BY_TICK) && !is_handler_ours()) {
        stop_sampler();
        report(0);
    }
    unsigned long long new_load_count = 0;
    dl_iterate_phdr(count_loads, &new_load_count);
    if (new_load_count != load_count) {
        load_count = new_load_count;
        look_for_python();
        size_t count = range_count = 0;
        if (interpreter_address) dl_iterate_phdr(add_ranges, &count);
        qsort(ranges, count, sizeof *ranges, by_address);
        range_count = count;
    }
    if (method == NOT_STARTED && is_python_running()) start_sampler();
}
