// cuBLAS and cuBLASLt against plain loops, and cuRAND against numbers from NVIDIA's own generator.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <curand.h>

#include <cmath>
#include <vector>

#include "cases.h"

// Small integers, whose products and sums are exact in every type.
static double entry(size_t index, int salt) { return int((index * 7 + salt) % 5) - 2; }

template <class T> static T *filled(size_t count, int salt) {
    T *values;
    OK(cudaMallocManaged(&values, count * sizeof(T)));
    for (size_t i = 0; i < count; i++) values[i] = T(entry(i, salt));
    return values;
}

static cublasHandle_t blas() {
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    return handle;
}

const int M = 9, N = 6, K = 13, PITCH = 16, SIZE = PITCH * PITCH;

// An element of the product of the matrices that `filled` makes with salts 1 and 2.
static double product(int batch, int i, int j, bool turns_a, bool turns_b) {
    double sum = 0;
    for (int k = 0; k < K; k++) {
        sum += entry(batch * SIZE + (turns_a ? k + i * PITCH : i + k * PITCH), 1) *
               entry(batch * SIZE + (turns_b ? j + k * PITCH : k + j * PITCH), 2);
    }
    return sum;
}

template <class T, class Scale> static void multiply(cudaDataType type, cublasComputeType_t compute) {
    for (int turns = 0; turns < 8; turns++) {
        auto of_a = cublasOperation_t(turns & 1), of_b = cublasOperation_t(turns >> 1 & 1);
        T *a = filled<T>(2 * SIZE, 1), *b = filled<T>(2 * SIZE, 2), *c = filled<T>(2 * SIZE, 3);
        Scale alpha = 2, beta = -1;
        if (turns < 4) {
            OK(cublasGemmStridedBatchedEx(blas(), of_a, of_b, M, N, K, &alpha, a, type, PITCH, SIZE, b, type,
                PITCH, SIZE, &beta, c, type, PITCH, SIZE, 2, compute, CUBLAS_GEMM_DEFAULT));
        } else {
            void *each[] = {a, a + SIZE, b, b + SIZE, c, c + SIZE}, **all = device<void *>(6);
            OK(cudaMemcpy(all, each, sizeof each, cudaMemcpyDefault));
            OK(cublasGemmBatchedEx(blas(), of_a, of_b, M, N, K, &alpha, all, type, PITCH, all + 2, type, PITCH,
                &beta, all + 4, type, PITCH, 2, compute, CUBLAS_GEMM_DEFAULT));
        }
        OK(cudaDeviceSynchronize());
        for (int at = 0; at < 2 * SIZE; at++) {
            int i = at % PITCH, j = at % SIZE / PITCH;
            double old = entry(at, 3);
            EXPECT(double(c[at]) == (i < M && j < N ? 2 * product(at / SIZE, i, j, of_a, of_b) - old : old));
        }
    }
}

CASE(products) {
    multiply<float, float>(CUDA_R_32F, CUBLAS_COMPUTE_32F);
    multiply<double, double>(CUDA_R_64F, CUBLAS_COMPUTE_64F);
    multiply<__half, __half>(CUDA_R_16F, CUBLAS_COMPUTE_16F);
    multiply<__nv_bfloat16, float>(CUDA_R_16BF, CUBLAS_COMPUTE_32F);
}

CASE(products_in_groups) {
    cublasHandle_t handle = blas();
    float *a = filled<float>(3 * SIZE, 1), *b = filled<float>(3 * SIZE, 2), *c = filled<float>(3 * SIZE, 3);
    float *each[9], **all = device<float *>(9), alphas[] = {1, 2}, betas[] = {0, 0};
    for (int i = 0; i < 3; i++) each[i] = a + i * SIZE, each[3 + i] = b + i * SIZE, each[6 + i] = c + i * SIZE;
    OK(cublasSetVector(9, sizeof *each, each, 1, all, 1));
    cublasOperation_t turns[] = {CUBLAS_OP_N, CUBLAS_OP_T};
    int m[] = {M, 2}, n[] = {N, -1}, k[] = {K, K}, pitches[] = {PITCH, PITCH}, sizes[] = {2, 1};
    auto multiply = [&](float **arrays) {
        return cublasSgemmGroupedBatched(handle, turns, turns, m, n, k, alphas, arrays, pitches, arrays + 3, pitches,
            betas, arrays + 6, pitches, 2, sizes);
    };
    EXPECT(multiply(all) == CUBLAS_STATUS_INVALID_VALUE);
    OK(cudaDeviceSynchronize());
    EXPECT(c[0] == entry(0, 3));
    n[1] = 3;
    OK(multiply(fixed ? all : each));
    OK(cudaDeviceSynchronize());
    for (int at = 0; at < 3 * SIZE; at++) {
        int batch = at / SIZE, group = batch / 2, i = at % PITCH, j = at % SIZE / PITCH;
        bool is_inside = i < m[group] && j < n[group];
        EXPECT(c[at] == (is_inside ? alphas[group] * product(batch, i, j, group, group) : entry(at, 3)));
    }
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    EXPECT(multiply(all) == CUBLAS_STATUS_NOT_SUPPORTED);
}

CASE(tf32_unless_the_environment_forbids_it) {
    cublasHandle_t handle = blas();
    float *x = filled<float>(3, 0), one = 1, zero = 0;
    x[0] = 1 + 0x1p-20, x[1] = 1;
    OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, x, 1, x + 1, 1, &zero, x + 2, 1));
    OK(cudaDeviceSynchronize());
    EXPECT(x[2] == (fixed ? 1 : x[0]));
}

CASE(copies_with_strides) {
    int source[12], back[12] = {}, *x = zeros(12), expected[] = {0, 0, 1, 0, 3, 0, 4, 0, 0, 0, 0, 0};
    for (int i = 0; i < 12; i++) source[i] = i;
    OK(cublasSetMatrix(2, 2, sizeof(int), source, 3, x, 2));
    OK(cublasGetVector(4, sizeof(int), x, 1, back, 2));
    EXPECT(!memcmp(back, expected, sizeof back));
}

CASE(the_host_waits_for_a_product) {
    float *a = filled<float>(SIZE, 1), *b = filled<float>(SIZE, 2), *c = filled<float>(SIZE, 3), one = 1, zero = 0;
    OK(cublasSgemmEx(blas(), CUBLAS_OP_N, CUBLAS_OP_N, M, N, K, &one, a, CUDA_R_32F, PITCH, b, CUDA_R_32F, PITCH,
        &zero, c, CUDA_R_32F, PITCH));
    if (fixed) OK(cudaDeviceSynchronize());
    float first = *(volatile float *)c;
    OK(cudaDeviceSynchronize());
    EXPECT(!fixed || first == product(0, 0, 0, false, false));
}

CASE(vectors) {
    cublasHandle_t handle = blas();
    float *a = filled<float>(SIZE, 1), *x = filled<float>(SIZE, 2), *y = filled<float>(SIZE, 3);
    float one = 1, zero = 0, result, dot = 0, sum = 0;
    OK(cublasSgemv(handle, CUBLAS_OP_T, K, M, &one, a, PITCH, x, 1, &zero, y, 2));
    OK(cublasSaxpy(handle, M, &one, x, 3, y, 2));
    for (int i = 0; i < M; i++) {
        double value = product(0, i, 0, true, false) + entry(3 * i, 2);
        dot += value * entry(i, 2), sum += fabs(value);
    }
    OK(cublasSdot(handle, M, y, 2, x, 1, &result));
    EXPECT(result == dot);
    OK(cublasSscal(handle, M, &zero, y, 0));
    OK(cublasSnrm2(handle, M, x + 1, -1, &result));
    EXPECT(result == 0);
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSasum(handle, M, y, 2, a));
    OK(cudaDeviceSynchronize());
    EXPECT(a[0] == sum);
    EXPECT(cublasSgemv(handle, CUBLAS_OP_N, M, K, x, a, M - 1, x, 1, x, y, 1) == CUBLAS_STATUS_INVALID_VALUE);
}

CASE(a_product_with_a_bias_and_an_activation) {
    float *a = filled<float>(SIZE, 1), *b = filled<float>(SIZE, 2), *bias = filled<float>(M, 4);
    float *d = filled<float>(SIZE, 3), one = 1, zero = 0;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
    OK(cublasLtCreate(&handle));
    OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
    OK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
    OK(cublasLtMatrixLayoutCreate(layouts, CUDA_R_32F, M, K, PITCH));
    OK(cublasLtMatrixLayoutCreate(layouts + 1, CUDA_R_32F, K, N, PITCH));
    OK(cublasLtMatrixLayoutCreate(layouts + 2, CUDA_R_32F, M, N, PITCH));
    OK(cublasLtMatmul(handle, operation, &one, a, layouts[0], b, layouts[1], &zero, d, layouts[2], d, layouts[2],
        nullptr, nullptr, 0, 0));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < M; i++) {
        for (int j = 0; j < N; j++) EXPECT(d[i + j * PITCH] == fmax(0, product(0, i, j, 0, 0) + entry(i, 4)));
    }
}

CASE(a_product_is_on_its_handles_stream) {
    float *x = (float *)zeros(64), *y = device<float>(64), one = 1, zero = 0;
    cublasHandle_t handle = blas();
    cudaStream_t own = stream();
    if (fixed) OK(cublasSetStream(handle, own));
    fill<<<1, 64, 0, own>>>((int *)x, 0);
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, x, 8, x, 8, &zero, y, 8));
}

CASE(a_beta_of_0_reads_nothing) {
    float *x = (float *)zeros(64), *y = device<float>(64), one = 1, beta = fixed ? 0 : 1;
    OK(cublasSgemm(blas(), CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, x, 8, x, 8, &beta, y, 8));
    EXPECT(download((int *)y + 63) == 0);
}

CASE(a_product_does_not_overwrite_its_input) {
    float *x = (float *)zeros(128), one = 1, zero = 0;
    OK(cublasSgemm(blas(), CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, x, 16, x, 16, &zero, x + (fixed ? 8 : 7), 16));
}

CASE(a_product_needs_peer_access) {
    float *x = (float *)zeros(128), one = 1, zero = 0;
    OK(cudaSetDevice(1));
    if (fixed) OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(cublasSgemm(blas(), CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, x, 8, x, 8, &zero, x + 64, 8));
}

CASE(a_generator_needs_peer_access) {
    float *x = device<float>(64);
    curandGenerator_t it;
    OK(cudaSetDevice(1));
    if (fixed) OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(curandCreateGenerator(&it, CURAND_RNG_PSEUDO_DEFAULT));
    OK(curandGenerateUniform(it, x, 64));
}

template <class T, class Generate> static void expect_last(size_t count, double expected, Generate generate) {
    T *values = device<T>(count), last;
    OK(generate(values, count));
    OK(cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDefault));
    if (fabs(last - expected) > (T(0.5) ? 1e-5 : 0)) fprintf(stderr, "%.17g\n", double(last)), exit(3);
}

CASE(random_numbers) {
    curandGenerator_t it;
    OK(curandCreateGenerator(&it, CURAND_RNG_PSEUDO_DEFAULT));
    OK(curandSetPseudoRandomGeneratorSeed(it, 0x123456789a));
    expect_last<unsigned>(5000, 1825411693, [&](auto to, auto count) { return curandGenerate(it, to, count); });
    expect_last<float>(7, 0.74497384, [&](auto to, auto count) { return curandGenerateUniform(it, to, count); });
    OK(curandSetGeneratorOffset(it, 1000003));
    expect_last<unsigned>(9000, 2567372782, [&](auto to, auto count) { return curandGenerate(it, to, count); });
    OK(curandSetGeneratorOffset(it, 0));
    expect_last<double>(5000, 0.793750030857, [&](auto to, auto count) { return curandGenerateUniformDouble(it, to, count); });
    OK(curandSetGeneratorOffset(it, 0));
    expect_last<float>(9000, -1.8497033, [&](auto to, auto count) { return curandGenerateNormal(it, to, count, 1, 2); });
    expect_last<double>(10, 0.271903451834, [&](auto to, auto count) { return curandGenerateLogNormalDouble(it, to, count, 0, 1); });
    EXPECT(curandGenerateNormal(it, device<float>(3), 3, 0, 1) == CURAND_STATUS_LENGTH_NOT_MULTIPLE);
}
