// Kernels that lose the device.

extern "C" __global__ void store_at(unsigned char *base, unsigned long long offset) {
    *(unsigned *)(base + offset) = 1;
}

extern "C" __global__ void halt() {
    __trap();
}

extern "C" __global__ void insist(int condition) {
    assert(condition);
}
