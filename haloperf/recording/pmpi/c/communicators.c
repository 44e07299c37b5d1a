/* What the recorder knows of each communicator. No function here talks to another rank.
 *
 * All members still agree on a communicator's id: it is a hash of the members, and of how many communicators with
 * those members came before. Making one is collective, so each member makes them in the same order.
 */
#include "recorder.h"

#include <stdlib.h>
#include <string.h>

static struct map by_handle, made_by_members;

static struct communicator *with_room_for(int size) {
    struct communicator *communicator = calloc(1, sizeof *communicator + size * sizeof(int));
    if (communicator) communicator->size = size;
    return communicator;
}

/* Describe a group, and free it. */
static struct communicator *of_group(word group) {
    word world_group = 0;
    int size = 0;
    mpi.Comm_group(mpi.world, &world_group);
    mpi.Group_size(group, &size);
    struct communicator *communicator = with_room_for(size);
    int *ranks = malloc(size * sizeof(int));
    if (communicator && ranks) {
        for (int rank = 0; rank < size; rank++) ranks[rank] = rank;
        mpi.Group_translate_ranks(group, size, ranks, world_group, communicator->world_ranks);
        communicator->members_hash = size;
        for (int rank = 0; rank < size; rank++)
            communicator->members_hash = mixed(communicator->members_hash, communicator->world_ranks[rank]);
    } else {
        free(communicator);
        communicator = NULL;
    }
    free(ranks);
    mpi.Group_free(&group);
    mpi.Group_free(&world_group);
    return communicator;
}

static struct communicator *asked_about(word handle) {
    word group = 0, remote_group = 0;
    int is_inter = 0;
    mpi.Comm_test_inter(handle, &is_inter);
    mpi.Comm_group(handle, &group);
    struct communicator *local = of_group(group);
    if (!is_inter || !local) return local;

    mpi.Comm_remote_group(handle, &remote_group);
    struct communicator *remote = of_group(remote_group);
    if (remote) {
        remote->is_inter = true;
        remote->members_hash += local->members_hash; /* A sum is the same from both sides. */
    }
    free(local);
    return remote;
}

static struct communicator *copy_of(const struct communicator *original) {
    struct communicator *copy = with_room_for(original->size);
    if (!copy) return NULL;
    copy->members_hash = original->members_hash;
    copy->is_inter = original->is_inter;
    memcpy(copy->world_ranks, original->world_ranks, original->size * sizeof(int));
    return copy;
}

/* `same_members` is given for a duplicate, which MPI need not answer questions about until it is complete. */
void add_communicator(word handle, const struct communicator *same_members) {
    if (handle == mpi.null_communicator) return;
    forget_communicator(handle);
    struct communicator *communicator = same_members ? copy_of(same_members) : asked_about(handle);
    if (!communicator) return;
    word count = map_get(&made_by_members, communicator->members_hash, 0) + 1;
    map_put(&made_by_members, communicator->members_hash, 0, count);
    communicator->id = (uint32_t)mixed(communicator->members_hash, count);
    communicator->references = 1;
    if (!map_put(&by_handle, handle, 0, (word)communicator)) free(communicator);
}

struct communicator *communicator_of(word handle) {
    word known = map_get(&by_handle, handle, 0);
    if (known) return (struct communicator *)known;
    add_communicator(handle, NULL);
    return (struct communicator *)map_get(&by_handle, handle, 0);
}

void forget_communicator(word handle) {
    release_communicator((struct communicator *)map_get(&by_handle, handle, 0));
    map_remove(&by_handle, handle, 0);
}

void release_communicator(struct communicator *communicator) {
    if (communicator && --communicator->references == 0) {
        free(communicator->neighbours);
        free(communicator);
    }
}

bool count_neighbours(word handle, int *sources, int *destinations) {
    int topology = 0, rank = 0, is_weighted = 0;
    mpi.Topo_test(handle, &topology);
    if (topology == mpi.distributed_graph)
        return !mpi.Dist_graph_neighbors_count(handle, sources, destinations, &is_weighted);
    if (topology == mpi.cartesian) {
        mpi.Cartdim_get(handle, sources);
        *sources *= 2;
    } else if (topology == mpi.graph) {
        mpi.Comm_rank(handle, &rank);
        mpi.Graph_neighbors_count(handle, rank, sources);
    } else {
        return false;
    }
    *destinations = *sources;
    return true;
}

bool find_neighbours(struct communicator *communicator, word handle) {
    if (communicator->neighbours) return true;
    int source_count = 0, destination_count = 0, topology = 0, rank = 0;
    if (!count_neighbours(handle, &source_count, &destination_count)) return false;
    int count = source_count + destination_count;
    int *sources = calloc(2 * count + 1, sizeof(int)); /* The second half takes the weights. */
    if (!sources) return false;
    int *destinations = sources + source_count;

    mpi.Topo_test(handle, &topology);
    if (topology == mpi.distributed_graph) {
        mpi.Dist_graph_neighbors(handle, source_count, sources, sources + count, destination_count, destinations,
                                 destinations + count);
    } else {
        mpi.Comm_rank(handle, &rank);
        if (topology == mpi.graph) mpi.Graph_neighbors(handle, rank, source_count, sources);
        for (int axis = 0; topology == mpi.cartesian && axis < source_count / 2; axis++)
            mpi.Cart_shift(handle, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]);
        memcpy(destinations, sources, source_count * sizeof(int));
    }
    communicator->neighbours = sources;
    communicator->source_count = source_count;
    communicator->destination_count = destination_count;
    return true;
}
