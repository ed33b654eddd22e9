// One Jacobi step for 5 x - (the four neighbours of x) = b, on a square with zeros around it.
// Raises `change` to the most that a point has moved.
extern "C" __global__ void relax(const float *x, const float *b, float *next, unsigned side,
                                 float *change) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= size_t(side) * side) return;
    unsigned row = i / side, column = i % side;

    float sum = b[i];
    if (row > 0) sum += x[i - side];
    if (row + 1 < side) sum += x[i + side];
    if (column > 0) sum += x[i - 1];
    if (column + 1 < side) sum += x[i + 1];
    next[i] = sum / 5;

    // Positive floats order as their bits do. Unlike a sum, a maximum is the same in any order.
    atomicMax((unsigned *)change, __float_as_uint(fabsf(sum / 5 - x[i])));
}

// Counts a round, and decides whether there is another.
extern "C" __global__ void decide(const float *change, float tolerance, unsigned *rounds,
                                  unsigned most_rounds, unsigned *go_on) {
    *go_on = ++*rounds < most_rounds && *change > tolerance;
}
