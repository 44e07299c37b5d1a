/* A halo stencil in ICON's pattern, scaled strongly: substeps with several exchanges of different sizes between
 * kernels, then diffusion, and one reduction. The grid has no edge, and each part has six neighbours. */
#include "referee.h"

enum { SIDE = 570, LEVELS = 80, SUBSTEPS = 2, HALO_ROWS = 2 }; /* About as many cells as R2B6. */
static const int OFFSETS[6][3] = {{1, 0}, {-1, 0}, {0, 1}, {0, -1}, {1, 1}, {-1, -1}};

static void kernel(double ns_per_point) { work(1e-9 * ns_per_point * share(SIDE, 0) * share(SIDE, 1) * LEVELS); }

static void halo(int fields) {
    int per_cell = fields * HALO_ROWS * LEVELS * 8;
    int across = share(SIDE, 1) * per_cell, along = share(SIDE, 0) * per_cell, corner = HALO_ROWS * per_cell;
    exchange(6, OFFSETS, (int[]){across, across, along, along, corner, corner});
}

int main(int argc, char **argv) {
    begin(&argc, &argv, 2, 1);
    while (next_step()) {
        FROM_MAIN(allreduce());
        for (int substep = 0; substep < SUBSTEPS; substep++) {
            kernel(6);
            FROM_MAIN(halo(2));
            kernel(4);
            FROM_MAIN(halo(1));
            kernel(7);
            FROM_MAIN(halo(3));
        }
        kernel(5);
        FROM_MAIN(halo(4));
        kernel(2);
    }
    return end();
}
