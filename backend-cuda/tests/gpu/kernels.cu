extern "C" __global__ void add(unsigned *value, unsigned delta) { *value += delta; }
