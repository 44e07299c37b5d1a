/* Passing a large-count call on to a library that has only the plain function. */
#include "recorder.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The arrays N and E have a value for each rank that is sent to, and M and D for each that is received from. */
static bool count_peers(const struct call *call, int *sources, int *destinations) {
    word handle = as_handle(argument(call, 'c')), group = 0;
    if (call->function->role == NEIGHBOURS) return count_neighbours(handle, sources, destinations);
    int is_inter = 0, rank = 0;
    mpi.Comm_test_inter(handle, &is_inter);
    bool counts_remote_ranks = is_inter && !strstr(call->function->name, "educe_scatter");
    (counts_remote_ranks ? mpi.Comm_remote_group : mpi.Comm_group)(handle, &group);
    mpi.Group_size(group, sources);
    mpi.Group_free(&group);
    /* Only the root's arrays need to exist. */
    mpi.Comm_rank(handle, &rank);
    if (has(call, 'r') && (is_inter ? (int)argument(call, 'r') >= 0 : (int)argument(call, 'r') != rank)) *sources = 0;
    *destinations = *sources;
    return true;
}

/* Turn the call's counts into ints. Return false if one does not fit. */
bool narrow(struct call *call) {
    const char *signature = call->function->signature;
    for (int number = 0; signature[number]; number++)
        if (strchr("nm", signature[number]) && (int64_t)call->arguments[number] > INT_MAX) return false;
    if (!has(call, 'M')) return true;

    int sources = 0, destinations = 0;
    if (!learn_library() || !count_peers(call, &sources, &destinations)) return false;
    int *next = call->narrowed = calloc(2 * (sources + destinations) + 1, sizeof(int));
    for (const char *letter = "NEMD"; next && *letter; letter++) {
        if (!has(call, *letter) || !argument(call, *letter)) continue;
        const int64_t *values = (const int64_t *)argument(call, *letter);
        *place(call, *letter) = (word)next;
        for (int index = 0; index < (strchr("NE", *letter) ? destinations : sources); index++) {
            if (values[index] > INT_MAX) {
                free(call->narrowed);
                return false;
            }
            *next++ = (int)values[index];
        }
    }
    return next != NULL;
}
