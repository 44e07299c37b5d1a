/* The symbols that take the place of MPI's own, and the way of each call through the recorder.
 *
 * Both MPI_X and PMPI_X are defined, because some Fortran bindings call only the second. Each wrapper passes on as many
 * words as the longest MPI function has. The callee ignores the surplus, on x86-64 and AArch64 alike.
 */
#include "recorder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One exported name, and the library's function behind it. */
struct symbol {
    const char *name;
    mpi_function real;
    bool needs_narrowing;
};

static void prepare_function(struct function *function) {
    int8_t places[LENGTH(function->places)];
    memset(places, -1, sizeof places);
    for (int number = 0; function->signature[number]; number++) places[(int)function->signature[number]] = number;
    memcpy(function->places, places, sizeof places);
    function->is_persistent = strstr(function->name, "_init") != NULL;
    function->is_poll = places['f'] >= 0 || strcmp(function->name, "Testsome") == 0;
    __atomic_store_n(&function->is_ready, true, __ATOMIC_RELEASE);
}

/* mpi4py calls a large-count name whenever some library defines it, and this one does. An older MPI has only the
 * plain name, which then stands in. */
static void resolve(struct symbol *symbol, struct function *function) {
    if (!__atomic_load_n(&function->is_ready, __ATOMIC_ACQUIRE)) prepare_function(function);
    void *real = find_in_mpi(symbol->name);
    if (!real && function->has_large_counts) {
        char plain_name[64];
        snprintf(plain_name, sizeof plain_name, "PMPI_%s", function->name);
        real = find_in_mpi(plain_name);
        symbol->needs_narrowing = true;
    }
    if (!real) fprintf(stderr, "haloperf: the program called %s, which its MPI library lacks.\n", symbol->name);
    __atomic_store_n(&symbol->real, (mpi_function)real, __ATOMIC_RELEASE);
}

static inline int call_through(const struct symbol *symbol, const struct call *call) {
    const word *a = call->arguments;
    return symbol->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]);
}

static int call_and_record(const struct symbol *symbol, struct call *call) {
    const struct function *function = call->function;
    before_call(call);
    int64_t start_ns = call_time_ns();
    int error = call_through(symbol, call);
    int64_t end_ns = call_time_ns();
    int programs_errno = errno;

    if (!error && function->is_poll && found_nothing(call)) {
        note_failed_poll(call, start_ns, end_ns);
    } else {
        if (is_polling()) start_ns = end_polling(call, start_ns);
        struct call_record record = {.site = site_of(call), .start_ns = start_ns, .end_ns = end_ns};
        if (error) {
            record.is_unmodelled = true;
            write_call(&record);
        } else {
            after_call(call, &record);
        }
        tend_recording(end_ns);
    }
    errno = programs_errno;
    return error;
}

static int call_outermost(const struct symbol *symbol, struct call *call) {
    enum role role = call->function->role;
    if (role == INITIALIZE) {
        int error = call_through(symbol, call);
        if (!error) begin_recording();
        return error;
    }
    if (!is_recording) return call_through(symbol, call);
    if (role == FINALIZE || role == ABORT) {
        end_recording(role == FINALIZE ? "finalize" : "abort");
        return call_through(symbol, call);
    }
    if (this_thread.is_recorded) return call_and_record(symbol, call);

    int64_t start_ns = now_ns();
    int error = call_through(symbol, call);
    note_other_thread(call->function, now_ns() - start_ns);
    return error;
}

static __attribute__((noinline)) int intercept(struct symbol *symbol, struct call *call) {
    if (!__atomic_load_n(&symbol->real, __ATOMIC_ACQUIRE)) resolve(symbol, call->function);
    if (!symbol->real || (symbol->needs_narrowing && !narrow(call))) return mpi.other_error;

    /* A call from inside another belongs to that one. */
    bool is_outermost = this_thread.depth++ == 0;
    int error = is_outermost ? call_outermost(symbol, call) : call_through(symbol, call);
    this_thread.depth--;
    /* A request that nothing tracks may still read its arrays, so those are left alone. */
    if (call->narrowed && !has(call, 'R')) free(call->narrowed);
    return error;
}

#define WRAPPER(symbol_name, function_name)                                                                          \
    EXPORTED int symbol_name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, \
                             word l, word m) {                                                                       \
        static struct symbol symbol = {.name = #symbol_name};                                                        \
        struct call call = {&function_name, {a, b, c, d, e, f, g, h, i, j, k, l, m}, __builtin_frame_address(0), 0}; \
        return intercept(&symbol, &call);                                                                            \
    }
#define FORM(suffixed_name, plain_name, its_role, its_signature, is_large)                                \
    static struct function function_##suffixed_name = {                                                   \
        .name = #plain_name, .role = its_role, .signature = its_signature, .has_large_counts = is_large}; \
    WRAPPER(MPI_##suffixed_name, function_##suffixed_name)                                                \
    WRAPPER(PMPI_##suffixed_name, function_##suffixed_name)
#define PLAIN(name, role, signature) FORM(name, name, role, signature, false)
#define COUNTED(name, role, signature) PLAIN(name, role, signature) FORM(name##_c, name, role, signature, true)
#include "functions.def"
#undef PLAIN
#undef COUNTED

#define PLAIN(name, role, signature) &function_##name,
#define COUNTED(name, role, signature) &function_##name, &function_##name##_c,
struct function *const all_functions[] = {
#include "functions.def"
};
const size_t function_count = LENGTH(all_functions);
