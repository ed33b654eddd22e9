// Makes the calls on its standard input, and prints what each returns. `null_statuses.txt` is what it printed on
// an H200 for those of `null_calls.py`, without cuBLAS's own messages.
// An argument is 0, a pointer to `zeros`, or the name of a new valid handle.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <curand.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) ((call) ? (fprintf(stderr, "%s failed\n", #call), _exit(3)) : (void)0)
#define MAKE(word, type, call) \
    if (!strcmp(name, word)) { \
        type it; \
        return OK(call), it; \
    }

enum { MOST_CALLS = 4096, MOST_ARGUMENTS = 24 };
static const char PTX[] = ".version 8.0\n.target sm_70\n.address_size 64\n.entry k(.param .u32 a) {}";
static char calls[MOST_CALLS][256];
static long zeros[MOST_ARGUMENTS][512];

static void nothing(void *data) {}

static void *handle(const char *name) {
    MAKE("context", CUcontext, cuCtxGetCurrent(&it))
    MAKE("event", CUevent, cuEventCreate(&it, 0))
    MAKE("graph", CUgraph, cuGraphCreate(&it, 0))
    MAKE("node", CUgraphNode, cuGraphAddEmptyNode(&it, handle("graph"), 0, 0))
    MAKE("executable", CUgraphExec, cuGraphInstantiate(&it, handle("graph"), 0))
    MAKE("object", CUuserObject, cuUserObjectCreate(&it, calls, nothing, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
    MAKE("module", CUmodule, cuModuleLoadData(&it, PTX))
    MAKE("function", CUfunction, cuModuleGetFunction(&it, handle("module"), "k"))
    MAKE("library", CUlibrary, cuLibraryLoadData(&it, PTX, 0, 0, 0, 0, 0, 0))
    MAKE("kernel", CUkernel, cuLibraryGetKernel(&it, handle("library"), "k"))
    MAKE("link", CUlinkState, cuLinkCreate(0, 0, 0, &it))
    MAKE("pool", CUmemoryPool, cuDeviceGetDefaultMemPool(&it, 0))
    MAKE("blas", cublasHandle_t, cublasCreate(&it))
    MAKE("lt", cublasLtHandle_t, cublasLtCreate(&it))
    MAKE("product", cublasLtMatmulDesc_t, cublasLtMatmulDescCreate(&it, CUBLAS_COMPUTE_32F, CUDA_R_32F))
    MAKE("layout", cublasLtMatrixLayout_t, cublasLtMatrixLayoutCreate(&it, CUDA_R_32F, 4, 4, 4))
    MAKE("preference", cublasLtMatmulPreference_t, cublasLtMatmulPreferenceCreate(&it))
    MAKE("generator", curandGenerator_t, curandCreateGenerator(&it, CURAND_RNG_PSEUDO_DEFAULT))
    return NULL;
}

static int make(const char *call) {
    int (*function)(void *, ...) = dlsym(RTLD_DEFAULT, strtok(strdup(call), "("));
    OK(!function);
    void *a[MOST_ARGUMENTS] = {0};
    memset(zeros, 0, sizeof zeros);
    char *word;
    for (int i = 0; (word = strtok(NULL, ", )")); i++) a[i] = strcmp(word, "zeros") ? handle(word) : zeros[i];
#define EIGHT(i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
    return function(EIGHT(0), EIGHT(8), EIGHT(16));
}

int main(void) {
    int count = 0, *next = mmap(0, sizeof *next, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    while (count < MOST_CALLS && scanf(" %255[^=\n]%*[^\n]", calls[count]) > 0) strchr(calls[count++], ')')[1] = 0;
    setlinebuf(stdout);
    // A process makes the calls until one crashes, or leaves an error that lasts.
    while (*next < count) {
        if (fork() == 0) {
            for (; *next < count && !cudaSetDevice(0) && !cudaDeviceSynchronize(); ++*next) {
                printf("%s = %d\n", calls[*next], make(calls[*next]));
            }
            _exit(0);
        }
        int status;
        wait(&status);
        if (WIFSIGNALED(status)) printf("%s = crash\n", calls[(*next)++]);
        else if (status) return 1;
    }
}
