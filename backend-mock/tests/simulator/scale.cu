// The source of scale.cubin: nvcc -cubin -arch=sm_90 scale.cu

extern "C" __global__ void scale(unsigned char by, const float *x, const float *bias, float *y) {
    y[threadIdx.x] = by * x[threadIdx.x] + (bias ? *bias : 0.0f);
}

extern "C" __global__ void no_twin() {}
