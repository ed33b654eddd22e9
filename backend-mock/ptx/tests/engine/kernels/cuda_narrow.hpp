// Named like a header of the toolkit, and shaped like its conversions to 8-bit floats.

__device__ __noinline__ unsigned narrow(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & 0x7fffffff) > 0x7f800000) {
    bits = 0x7fffffff;
  }
  return bits >> 24;
}
