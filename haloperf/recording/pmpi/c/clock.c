/* The monotonic clock, read twice in every call.
 *
 * Where the kernel's own clock is the processor's counter, the time since a recent reading is taken from that counter,
 * which is three times as fast. Only the recorded thread may call this.
 */
#include "recorder.h"

static const int64_t READING_LIFE_NS = 50000; /* Within it, a drift of 100 ppm costs 5 ns. */
static const int64_t SHORTEST_CALIBRATION_NS = 1000000;

static struct {
    bool is_trusted;
    uint64_t first_ticks, read_ticks, life_ticks;
    int64_t first_ns, read_ns, last_ns;
    double ns_per_tick;
} counter;

static inline uint64_t ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

void start_clock(bool kernel_uses_counter) {
    counter.first_ns = now_ns();
    counter.first_ticks = ticks();
    counter.is_trusted = kernel_uses_counter && counter.first_ticks;
}

static __attribute__((noinline)) int64_t read_anew(void) {
    uint64_t before_ticks = ticks();
    counter.read_ns = now_ns();
    counter.read_ticks = ticks();
    counter.life_ticks = 0;
    if (counter.is_trusted && counter.read_ns - counter.first_ns > SHORTEST_CALIBRATION_NS) {
        counter.ns_per_tick = (double)(counter.read_ns - counter.first_ns) / (counter.read_ticks - counter.first_ticks);
        bool was_interrupted = (counter.read_ticks - before_ticks) * counter.ns_per_tick > 200;
        if (!was_interrupted) counter.life_ticks = READING_LIFE_NS / counter.ns_per_tick;
    }
    return counter.read_ns;
}

int64_t call_time_ns(void) {
    uint64_t passed_ticks = ticks() - counter.read_ticks;
    int64_t time_ns = passed_ticks < counter.life_ticks
                          ? counter.read_ns + (int64_t)((int64_t)passed_ticks * counter.ns_per_tick)
                          : read_anew();
    return counter.last_ns = time_ns > counter.last_ns ? time_ns : counter.last_ns;
}
