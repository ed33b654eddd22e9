// kernels.cu has the same kernels in CUDA C++.

kernel void saxpy(global const float *x, global float *y, float a, int n) {
    int i = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
}

kernel void sgemm(global const float *a, global const float *b, global float *c, int n) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_group_id(0) * 16 + x, row = get_group_id(1) * 16 + y;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void reduce(global const float *x, global float *sums, int n) {
    local float partial[256];
    int own = get_local_id(0), i = get_group_id(0) * get_local_size(0) + own;
    partial[own] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = get_local_size(0) / 2; step > 0; step >>= 1) {
        if (own < step) partial[own] += partial[own + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (own == 0) sums[get_group_id(0)] = partial[0];
}
