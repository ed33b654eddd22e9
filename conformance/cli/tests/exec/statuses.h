// For programs that print what calls return. `NAME.txt` is what `NAME.cu` printed on an H100, as
//
//   for case in $(./NAME); do echo "== $case"; ./NAME $case; echo "exit $?"; done | grep -v 'On entry to'
#include "cases.h"

#define SHOW(...) printf("%s = %ld\n", #__VA_ARGS__, (long)(__VA_ARGS__))
#define LAUNCHED(...) (__VA_ARGS__, cudaGetLastError())

// What `call` gives during a capture on `a`, and what becomes of the capture.
#define DURING(mode, ...) \
    OK(cudaStreamBeginCapture(a, cudaStreamCaptureMode##mode)), SHOW(__VA_ARGS__); \
    cudaStreamIsCapturing(a, &status), printf("  status %d,", status); \
    printf(" end %d\n", cudaStreamEndCapture(a, &graph)), cudaGetLastError()
