// Every kernel here runs cooperatively as 2 blocks of 64 threads, with 256 bytes of dynamic shared
// memory, and has the same parameters. Each points to N elements.
//
//   in     a permutation of 0 to N - 1, which is passed as read-only
//   out    zeros, and the result
//   fresh  never written
#pragma once

constexpr int N = 512, BLOCK = 64;
constexpr unsigned ALL = 0xffffffff;

#define KERNEL(name) extern "C" __global__ void name(const int *in, int *out, int *fresh)
#define THREAD ((int)threadIdx.x)
#define LANE (THREAD % 32)
#define GLOBAL ((int)blockIdx.x * BLOCK + THREAD)

// A zero that the compiler cannot see through.
#define ZERO (in[0] - 31)
