// What cuBLAS, cuBLASLt and cuRAND return, and what they compute at the edges.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand.h>

#include <initializer_list>

#include "statuses.h"

const cublasOperation_t N = CUBLAS_OP_N, T = CUBLAS_OP_T;
const float ONE = 1, ZERO = 0, TWO = 2;

static cublasHandle_t handle() {
    cublasHandle_t blas;
    OK(cublasCreate(&blas));
    return blas;
}

static float *threes() {
    float *x = device<float>(1024);
    fill<<<1, 1024>>>((int *)x, 0x40400000);
    return x;
}

static float first(const float *of) {
    float value;
    OK(cudaMemcpy(&value, of, sizeof value, cudaMemcpyDefault));
    return value;
}

CASE(handles) {
    cublasHandle_t blas = handle();
    float *x = threes();
    SHOW(cublasSetStream(nullptr, 0)), SHOW(cublasDestroy(nullptr)), SHOW(cublasSscal(nullptr, 1, &ONE, x, 1));
    SHOW(cublasSetPointerMode(blas, (cublasPointerMode_t)2));
    for (int mode : {0, 1, 2, 3, 9, 16, 19}) SHOW(cublasSetMathMode(blas, (cublasMath_t)mode));
    SHOW(cublasSetWorkspace(blas, x + 1, 1024)), SHOW(cublasSetWorkspace(blas, x, 1024));
}

CASE(products) {
    cublasHandle_t blas = handle();
    float *a = threes(), *c = threes();
    SHOW(cublasSgemm(blas, N, N, -1, 2, 2, &ONE, a, 2, a, 2, &ONE, c, 2));
    SHOW(cublasSgemm(blas, N, N, 3, 2, 2, &ONE, a, 2, a, 2, &ONE, c, 3));
    SHOW(cublasSgemm(blas, N, T, 2, 3, 2, &ONE, a, 2, a, 2, &ONE, c, 2));
    SHOW(cublasSgemm(blas, N, N, 3, 2, 2, &ONE, a, 3, a, 2, &ONE, c, 2));
    SHOW(cublasSgemm(blas, (cublasOperation_t)7, N, 2, 2, 2, &ONE, a, 2, a, 2, &ONE, c, 2));
    SHOW(cublasSgemm(blas, N, N, 2, 2, 2, nullptr, a, 2, a, 2, &ONE, c, 2));
    SHOW(cublasSgemm(blas, N, N, 0, 2, 2, &ONE, nullptr, 1, a, 2, &ONE, nullptr, 1));
    SHOW(cublasSgemm(blas, N, N, 0, 2, 2, &ONE, a, 0, a, 2, &ONE, c, 0));
    SHOW(cublasSgemm(blas, N, N, 0, 2, 2, nullptr, a, 1, a, 2, nullptr, c, 1));
    SHOW(cublasSgemm(blas, N, N, 2, 2, 0, &ONE, a, 2, a, 1, &TWO, c, 2)), SHOW(first(c));
    SHOW(cublasSgemm(blas, N, N, 2, 2, 0, &ONE, a, 2, a, 0, &TWO, c, 2)), SHOW(first(c));
    SHOW(cublasSgemm(blas, N, N, 2, 2, 2, &ZERO, nullptr, 2, nullptr, 2, &TWO, c, 2)), SHOW(first(c));
    SHOW(cublasSgemmStridedBatched(blas, N, N, 2, 2, 2, &ONE, a, 2, 0, a, 2, 0, &ONE, c, 2, 4, -1));
    SHOW(cublasSgemmStridedBatched(blas, N, N, 2, 2, 2, &ONE, a, 2, 0, a, 2, 0, &ONE, c, 2, 4, 0)), SHOW(first(c));
    SHOW(cublasSgemv(blas, N, 2, 0, &ONE, a, 2, a, 1, &TWO, c, 1)), SHOW(first(c));
    SHOW(cublasSgemv(blas, N, 2, 2, &ONE, a, 2, a, 0, &TWO, c, 1)), SHOW(first(c));
    SHOW(cublasSgemv(blas, N, 1, 2, &ONE, a, 2, a, 1, &TWO, c, 0)), SHOW(first(c));
    SHOW(cublasSgemv(blas, T, 3, 2, &ONE, a, 2, a, 1, &TWO, c, 1));
}

// A row for each type of computation, with the status for each type of the inputs and of the output.
CASE(types) {
    cublasHandle_t blas = handle();
    int *a = zeros(1024), *c = zeros(1024);
    const double factor = 0;
    const cudaDataType TYPES[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
    for (int compute : {0, 1, 2, 64, 65, 68, 69, 70, 71, 74, 75, 77}) {
        printf("%d:", compute);
        for (cudaDataType from : TYPES)
            for (cudaDataType to : TYPES)
                printf(" %d", cublasGemmEx(blas, N, N, 8, 8, 8, &factor, a, from, 8, a, from, 8, &factor, c, to, 8, (cublasComputeType_t)compute, CUBLAS_GEMM_DEFAULT));
        puts("");
    }
}

CASE(vectors) {
    cublasHandle_t blas = handle();
    float *x = threes(), *y = threes(), result, host[16] = {};
    SHOW(cublasSscal(blas, -1, &TWO, x, 1)), SHOW(cublasSscal(blas, 2, &TWO, x, 0)), SHOW(cublasSscal(blas, 2, &TWO, x, -1)), SHOW(first(x));
    SHOW(cublasSaxpy(blas, -1, &TWO, x, 1, y, 1)), SHOW(cublasSaxpy(blas, 2, &TWO, x, 0, y, 1)), SHOW(first(y));
    result = 7, SHOW(cublasSdot(blas, 0, x, 1, y, 1, &result)), SHOW(result);
    result = 7, SHOW(cublasSdot(blas, 2, x, 0, y, 1, &result)), SHOW(result);
    result = 7, SHOW(cublasSasum(blas, 2, x, 0, &result)), SHOW(result);
    result = 7, SHOW(cublasSnrm2(blas, 4, x, -1, &result)), SHOW(result);
    SHOW(cublasSetVector(0, 4, host, 1, x, 1)), SHOW(cublasSetVector(-1, 4, host, 1, x, 1));
    SHOW(cublasSetVector(2, 0, host, 1, x, 1)), SHOW(cublasSetVector(2, 4, host, 0, x, 1));
    SHOW(cublasSetMatrix(3, 2, 4, host, 2, x, 3)), SHOW(cublasGetMatrix(2, 2, 4, x, 0, host, 2));
}

CASE(descriptors) {
    cublasLtHandle_t blas;
    cublasLtMatmulDesc_t operation, mismatched;
    cublasLtMatrixLayout_t square, wide, cramped, halves;
    float *a = threes(), *c = threes();
    size_t written, large = 0;
    int value = 0;
    OK(cublasLtCreate(&blas)), OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SHOW(cublasLtMatmulDescCreate(&mismatched, CUBLAS_COMPUTE_32F, CUDA_R_64F));
    OK(cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 4, 4, 4)), OK(cublasLtMatrixLayoutCreate(&wide, CUDA_R_32F, 4, 8, 4));
    SHOW(cublasLtMatrixLayoutCreate(&cramped, CUDA_R_32F, 4, 4, 2)), OK(cublasLtMatrixLayoutCreate(&halves, CUDA_R_16F, 4, 4, 4));
    SHOW(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &value, 2));
    SHOW(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &large, 8));
    SHOW(cublasLtMatmulDescGetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &large, 8, &written));
    SHOW(cublasLtMatmulDescSetAttribute(operation, (cublasLtMatmulDescAttributes_t)999, &value, 4));
    SHOW(cublasLtMatrixLayoutSetAttribute(square, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &value, 4));
    SHOW(cublasLtMatrixLayoutGetAttribute(square, CUBLASLT_MATRIX_LAYOUT_ROWS, &value, 4, &written));
    written = 0, SHOW(cublasLtMatrixLayoutGetAttribute(square, CUBLASLT_MATRIX_LAYOUT_ROWS, nullptr, 0, &written)), SHOW(written);
    auto multiply = [&](cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t left) {
        return cublasLtMatmul(blas, how, &ONE, a, left, a, square, &ZERO, c, square, c, square, nullptr, nullptr, 0, 0);
    };
    SHOW(multiply(operation, wide)), SHOW(multiply(operation, cramped)), SHOW(multiply(operation, halves));
    SHOW(multiply(mismatched, square)), SHOW(multiply(operation, square)), SHOW(first(c));
}

CASE(generators) {
    curandGenerator_t generator;
    float *x = threes();
    SHOW(curandGenerateUniform(nullptr, x, 2)), SHOW(curandDestroyGenerator(nullptr));
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    SHOW(curandGenerateUniform(generator, x, 0)), SHOW(curandGenerateNormal(generator, x, 3, 0, 1));
    SHOW(curandGenerateLogNormal(generator, x, 1, 0, 1)), SHOW(curandGenerateNormal(generator, x, 2, 0, -1));
}
