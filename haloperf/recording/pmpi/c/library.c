/* Finding the MPI library that the program has loaded, and the constants of its ABI. */
#include "recorder.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

struct mpi_library mpi = {.other_error = 16};

/* Cray MPICH, Intel MPI and MVAPICH share this one. */
static const struct mpi_library MPICH = {
    .handle_size = 4, .status_size = 20, .source_offset = 8, .tag_offset = 12,
    .world = 0x44000000, .null_communicator = 0x04000000, .null_request = 0x2c000000, .ignored_status = 1,
    .any_source = -2, .any_tag = -1, .cartesian = 2, .graph = 1, .distributed_graph = 3, .other_error = 15,
};
/* Its handles are the addresses of objects, which are looked up. */
static const struct mpi_library OPEN_MPI = {
    .handle_size = sizeof(word), .status_size = 24, .source_offset = 0, .tag_offset = 4,
    .any_source = -1, .any_tag = -1, .cartesian = 1, .graph = 2, .distributed_graph = 3, .other_error = 16,
};
static const struct mpi_library STANDARD_ABI = {
    .handle_size = sizeof(word), .status_size = 32, .source_offset = 0, .tag_offset = 4,
    .world = 0x101, .null_communicator = 0x100, .null_request = 0x180,
    .any_source = -1, .any_tag = -2, .cartesian = 211, .graph = 212, .distributed_graph = 213, .other_error = 16,
};

struct library_names {
    char *names[32];
    size_t count;
};

static int note_if_mpi(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct library_names *found = data;
    if (strstr(object->dlpi_name, "libmpi") && found->count < LENGTH(found->names))
        found->names[found->count++] = strdup(object->dlpi_name);
    return 0;
}

/* mpi4py loads MPI late and privately, and RTLD_NEXT does not see such a library. */
static void *find_in_private_library(const char *name) {
    struct library_names found = {.count = 0};
    dl_iterate_phdr(note_if_mpi, &found);
    void *address = NULL;
    for (size_t index = 0; index < found.count; index++) {
        void *library = address || !found.names[index] ? NULL : dlopen(found.names[index], RTLD_LAZY | RTLD_NOLOAD);
        if (library) address = dlsym(library, name);
        free(found.names[index]);
    }
    return address;
}

void *find_in_mpi(const char *name) {
    void *address = dlsym(RTLD_NEXT, name);
    return address ? address : find_in_private_library(name);
}

/* A program may hold its own copy of one of Open MPI's objects, and then passes the address of that copy. */
static word find_object(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    return (word)(address ? address : find_in_mpi(name));
}

static bool has_standard_abi(void) {
    int (*get_version)(int *, int *) = find_in_mpi("PMPI_Abi_get_version");
    int major = -1, minor = -1;
    return get_version && get_version(&major, &minor) == 0 && major > 0;
}

static bool is_mpich(void) {
    static char version[8192]; /* The largest MPI_MAX_LIBRARY_VERSION_STRING. */
    int (*get_version)(char *, int *) = find_in_mpi("PMPI_Get_library_version");
    int length = 0;
    if (!get_version || get_version(version, &length) != 0) return false;
    return strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel") ||
           strstr(version, "ParaStation");
}

bool learn_library(void) {
    if (mpi.Get_library_version) return true;
    struct mpi_library library;
    if (has_standard_abi()) {
        library = STANDARD_ABI;
    } else if (find_in_mpi("ompi_mpi_comm_world")) {
        library = OPEN_MPI;
        library.world = find_object("ompi_mpi_comm_world");
        library.null_communicator = find_object("ompi_mpi_comm_null");
        library.null_request = find_object("ompi_request_null");
    } else if (is_mpich()) {
        library = MPICH;
    } else {
        return false;
    }
    bool has_all = true;
#define FIND(name) has_all &= (library.name = find_in_mpi("PMPI_" #name)) != NULL
    FIND(Comm_rank);
    FIND(Comm_size);
    FIND(Comm_group);
    FIND(Comm_remote_group);
    FIND(Comm_test_inter);
    FIND(Group_size);
    FIND(Group_translate_ranks);
    FIND(Group_free);
    FIND(Type_size);
    FIND(Test_cancelled);
    FIND(Topo_test);
    FIND(Cartdim_get);
    FIND(Cart_shift);
    FIND(Graph_neighbors_count);
    FIND(Graph_neighbors);
    FIND(Dist_graph_neighbors_count);
    FIND(Dist_graph_neighbors);
    FIND(Get_library_version);
#undef FIND
    if (has_all) mpi = library;
    return has_all;
}
