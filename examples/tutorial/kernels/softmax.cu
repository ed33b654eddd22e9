// The softmax of each row of x, with one block of 32 threads for each. If it is causal, row r sees only columns 0 to r.
extern "C" __global__ void softmax(const float *x, float *y, int columns, bool causal) {
    int row = blockIdx.x, lane = threadIdx.x, seen = columns;
    x += row * columns, y += row * columns;
    if (causal) {
        seen = min(row + 1, columns);
        for (int i = seen + lane; i < columns; i += 32) y[i] = 0;
    }
    float most = x[0], sum = 0;
    for (int i = lane; i < seen; i += 32) most = fmaxf(most, x[i]);
    for (int step = 16; step > 0; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
    for (int i = lane; i < seen; i += 32) sum += expf(x[i] - most);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    for (int i = lane; i < seen; i += 32) y[i] = expf(x[i] - most) / sum;
}
