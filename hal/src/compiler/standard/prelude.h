// The toolkit defines some of the same macros as the stand-ins, which is no cause for a warning.
#pragma nv_diag_suppress 47

// What nvcc declares in every file, because it includes cuda_runtime.h first.
#include "limits.h"
#include "math.h"
#include "sys/types.h"
