extern "C" __global__ void add(unsigned *value, unsigned delta) { *value += delta; }

extern "C" __global__ void stray(unsigned *value) { value[1ull << 43] = 1; }
