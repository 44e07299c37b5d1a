/* A stencil on a square with edges, scaled strongly, with one blocking call for each direction and one slow rank. */
#include "referee.h"

enum { SIDE = 8192 };

int main(int argc, char **argv) {
    begin(&argc, &argv, 2, 0);
    double slowness = rank == ranks / 3 ? 1.3 : 1;
    while (next_step()) {
        FROM_MAIN(allreduce());
        FROM_MAIN(shift(0, 1, 8 * share(SIDE, 1)));
        FROM_MAIN(shift(0, -1, 8 * share(SIDE, 1)));
        FROM_MAIN(shift(1, 1, 8 * share(SIDE, 0)));
        FROM_MAIN(shift(1, -1, 8 * share(SIDE, 0)));
        work(4e-9 * slowness * share(SIDE, 0) * share(SIDE, 1));
    }
    return end();
}
