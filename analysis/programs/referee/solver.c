/* Conjugate gradients on a box in three dimensions, scaled weakly. A step is one iteration. */
#include "referee.h"

enum { SIDE = 32, POINTS = SIDE * SIDE * SIDE, FACE = SIDE * SIDE * 8 };
static const int OFFSETS[6][3] = {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}, {0, 0, 1}, {0, 0, -1}};

int main(int argc, char **argv) {
    begin(&argc, &argv, 3, 0);
    while (next_step()) {
        FROM_MAIN(exchange(6, OFFSETS, (int[]){FACE, FACE, FACE, FACE, FACE, FACE}));
        work(6e-9 * POINTS);
        FROM_MAIN(allreduce());
        work(3e-9 * POINTS);
        FROM_MAIN(allreduce());
        work(1e-9 * POINTS);
    }
    return end();
}
