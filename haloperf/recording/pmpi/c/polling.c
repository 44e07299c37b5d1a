/* Folding a loop of failed tests or probes into one wait.
 *
 * The time between two polls is waiting if it is short. So is a doze between two polls from one place, and any loss of
 * the core in a tight loop. Otherwise the program worked. The record shows all that work first, and then the waiting.
 */
#include "recorder.h"

static const int64_t LONGEST_IDLE_GAP_NS = 5000;
static const int64_t LONGEST_DOZE_NS = 20000000;
static const int FEWEST_TIGHT_POLLS = 16;
static const int64_t CPU_READING_LIFE_NS = 20000; /* Reading the thread's CPU time is a system call. */
static const int64_t NOTABLE_WAIT_NS = 100000;

static struct {
    bool is_open;
    uint32_t site;
    int tight_polls; /* In a row, up to FEWEST_TIGHT_POLLS. */
    int64_t last_end_ns, waited_ns, worked_ns;
    int64_t python_ns; /* Of the work. The loop's own time in the interpreter is part of the wait. */
} loop;
static int64_t cpu_read_at_ns, cpu_reading_ns;

bool is_polling(void) { return loop.is_open; }

/* Return how long the thread was off its core since the last reading. */
static int64_t read_cpu_time(int64_t time_ns) {
    int64_t new_cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
    int64_t absent_ns = (time_ns - cpu_read_at_ns) - (new_cpu_ns - cpu_reading_ns);
    cpu_read_at_ns = time_ns;
    cpu_reading_ns = new_cpu_ns;
    return absent_ns;
}

static bool was_waiting(const struct call *next, int64_t gap_ns) {
    if (gap_ns <= LONGEST_IDLE_GAP_NS) return true;
    bool was_off_core = 2 * read_cpu_time(now_ns()) > gap_ns;
    if (!was_off_core || !next->function->is_poll) return false;
    return loop.tight_polls == FEWEST_TIGHT_POLLS || (gap_ns <= LONGEST_DOZE_NS && site_of(next) == loop.site);
}

static void account_for_gap(const struct call *next, int64_t start_ns) {
    int64_t gap_ns = start_ns - loop.last_end_ns;
    int64_t sampled_ns = python_ns ? __atomic_exchange_n(&python_ns, 0, __ATOMIC_RELAXED) : 0;
    if (was_waiting(next, gap_ns)) {
        loop.waited_ns += gap_ns;
        if (gap_ns <= LONGEST_IDLE_GAP_NS && loop.tight_polls < FEWEST_TIGHT_POLLS) loop.tight_polls++;
    } else {
        loop.worked_ns += gap_ns;
        loop.python_ns += sampled_ns;
        if (gap_ns > NOTABLE_WAIT_NS) loop.tight_polls = 0; /* A shorter gap may be an interrupt. */
    }
}

void note_failed_poll(const struct call *call, int64_t start_ns, int64_t end_ns) {
    if (loop.is_open) {
        account_for_gap(call, start_ns);
    } else {
        loop.is_open = true;
        loop.site = site_of(call);
        loop.waited_ns = loop.worked_ns = loop.tight_polls = 0;
        loop.python_ns = __atomic_exchange_n(&python_ns, 0, __ATOMIC_RELAXED);
        if (end_ns - cpu_read_at_ns > CPU_READING_LIFE_NS) read_cpu_time(end_ns);
    }
    loop.waited_ns += end_ns - start_ns;
    loop.last_end_ns = end_ns;
}

static bool continues_the_wait(const struct call *call) {
    return call && (call->function->role == COMPLETE || call->function->role == LOOK || call->function->role == MATCH);
}

/* End the loop before another call or NULL, and return the time at which that call is to start in the record. */
int64_t end_polling(const struct call *next, int64_t next_start_ns) {
    loop.is_open = false;
    if (continues_the_wait(next)) {
        account_for_gap(next, next_start_ns);
        __atomic_fetch_add(&python_ns, loop.python_ns, __ATOMIC_RELAXED);
        return next_start_ns - loop.waited_ns;
    }
    /* The program gave up. If it mostly waited, nothing says for whom. */
    struct call_record record = {
        .site = loop.site,
        .start_ns = loop.last_end_ns - loop.waited_ns,
        .end_ns = loop.last_end_ns,
        .is_unmodelled = loop.waited_ns > NOTABLE_WAIT_NS && loop.waited_ns > loop.worked_ns,
    };
    int64_t later_python_ns = __atomic_exchange_n(&python_ns, loop.python_ns, __ATOMIC_RELAXED);
    write_call(&record);
    __atomic_fetch_add(&python_ns, later_python_ns, __ATOMIC_RELAXED);
    return next_start_ns;
}
