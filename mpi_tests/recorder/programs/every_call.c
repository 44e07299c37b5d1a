/* Each way to pass a message, once, from world rank 0 to 1 on a communicator that numbers them backwards.
 * A message's size in bytes says which way it took. */
#include <mpi.h>
#include <stdlib.h>

static char out[4096], in[4096], more[4096];
static MPI_Comm comm;
static int rank, other;

static void blocking(void) {
    static char buffer[1000];
    if (rank == 0) {
        MPI_Buffer_attach(buffer, sizeof buffer);
        MPI_Send(out, 1, MPI_BYTE, other, 0, comm);
        MPI_Ssend(out, 1, MPI_SHORT, other, 0, comm);
        MPI_Bsend(out, 3, MPI_BYTE, other, 0, comm);
        MPI_Send(out, 99, MPI_BYTE, MPI_PROC_NULL, 0, comm);
    } else {
        MPI_Recv(in, 100, MPI_BYTE, other, 0, comm, MPI_STATUS_IGNORE);
        MPI_Recv(in, 100, MPI_SHORT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
        MPI_Recv(in, 100, MPI_BYTE, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        MPI_Recv(in, 100, MPI_BYTE, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE);
    }
    int to = rank == 0 ? other : MPI_PROC_NULL, from = rank == 1 ? other : MPI_PROC_NULL;
    MPI_Sendrecv(out, 4, MPI_BYTE, to, 1, in, 100, MPI_BYTE, from, 1, comm, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(in, 5, MPI_BYTE, to, 1, from, 1, comm, MPI_STATUS_IGNORE);
}

static void completions(void) {
    for (int way = 0; way < 8; way++) {
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        int done = 0, index, indices[2];
        if (rank == 0) MPI_Issend(out, 10 + way, MPI_BYTE, other, way, comm, &requests[1]);
        else MPI_Irecv(in, 100, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[1]);
        if (way == 0) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        if (way == 1) MPI_Waitall(2, requests, statuses);
        if (way == 2) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        if (way == 3) MPI_Waitsome(2, requests, &done, indices, statuses);
        while (way == 4 && !done) MPI_Test(&requests[1], &done, MPI_STATUS_IGNORE);
        while (way == 5 && !done) MPI_Testall(2, requests, &done, statuses);
        while (way == 6 && !done) MPI_Testany(2, requests, &index, &done, MPI_STATUS_IGNORE);
        while (way == 7 && !done) MPI_Testsome(2, requests, &done, indices, statuses);
    }
}

static void out_of_order_and_persistent(void) {
    MPI_Request first, second;
    if (rank == 0) {
        MPI_Send(out, 20, MPI_BYTE, other, 2, comm);
        MPI_Send(out, 21, MPI_BYTE, other, 2, comm);
        MPI_Send_init(out, 22, MPI_BYTE, other, 3, comm, &first);
    } else {
        MPI_Irecv(more, 100, MPI_BYTE, other, 2, comm, &first);
        MPI_Cancel((MPI_Irecv(in, 100, MPI_BYTE, other, 77, comm, &second), &second));
        MPI_Wait(&second, MPI_STATUS_IGNORE);
        MPI_Recv(in, 100, MPI_BYTE, other, 2, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&first, MPI_STATUS_IGNORE);
        MPI_Recv_init(in, 100, MPI_BYTE, other, 3, comm, &first);
    }
    MPI_Start(&first);
    MPI_Wait(&first, MPI_STATUS_IGNORE);
    MPI_Wait(&first, MPI_STATUS_IGNORE);
    MPI_Startall(1, &first);
    MPI_Wait(&first, MPI_STATUS_IGNORE);
    MPI_Request_free(&first);
}

static void probes(void) {
    MPI_Message message;
    MPI_Status status;
    if (rank == 0) {
        MPI_Send(out, 30, MPI_BYTE, other, 4, comm);
        MPI_Send(out, 31, MPI_BYTE, other, 4, comm);
        return;
    }
    MPI_Probe(MPI_ANY_SOURCE, 4, comm, &status);
    if (status.MPI_SOURCE != other) MPI_Abort(comm, 3);
    MPI_Recv(in, 100, MPI_BYTE, other, 4, comm, MPI_STATUS_IGNORE);
    MPI_Mprobe(other, MPI_ANY_TAG, comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 100, MPI_BYTE, &message, MPI_STATUS_IGNORE);
}

static void neighbours(void) {
    MPI_Comm graph;
    MPI_Request request;
    int count = 41, start = 0, weight = 1;
    MPI_Dist_graph_create_adjacent(comm, rank == 1, &other, &weight, rank == 0, &other, &weight, MPI_INFO_NULL, 0,
                                   &graph);
    MPI_Neighbor_alltoall(out, 40, MPI_BYTE, in, 40, MPI_BYTE, graph);
    MPI_Ineighbor_alltoallv(out, &count, &start, MPI_BYTE, in, &count, &start, MPI_BYTE, graph, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&graph);
}

static void collectives(void) {
    MPI_Comm twins[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int counts[2] = {1, 1}, starts[2] = {0, 1}, value = rank + 1, sum = 0;
    MPI_Bcast(out, 1, MPI_BYTE, 0, comm);
    MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 1, comm);
    MPI_Alltoallv(out, counts, starts, MPI_BYTE, in, counts, starts, MPI_BYTE, comm);
    MPI_Comm_dup(comm, &twins[0]);
    MPI_Comm_dup(comm, &twins[1]);
    /* The two communicators have the same members, and the ranks use them in opposite orders. */
    for (int turn = 0; turn < 2; turn++) {
        if (turn == rank) MPI_Ibarrier(twins[0], &requests[0]);
        else MPI_Iallreduce(&value, &sum, 1, MPI_INT, MPI_SUM, twins[1], &requests[1]);
    }
    MPI_Waitall(2, requests, statuses);
    if (sum != 3) MPI_Abort(comm, 4);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    other = rank;
    blocking();
    completions();
    out_of_order_and_persistent();
    probes();
    neighbours();
    collectives();
    return MPI_Finalize();
}
