"""Saves one array in each form that NumPy and safetensors have, for `arrays.rs`."""

import numpy as np
import safetensors.numpy

x = np.arange(24, dtype="<u4").reshape(2, 3, 4) * 0x01020304
np.save("plain.npy", x)
np.save("fortran.npy", np.asfortranarray(x))
np.save("big-endian.npy", x.astype(">u4"))
np.save("doubled.npy", 2 * x)
np.save("doubles.npy", 2.0 * x + (x == x[1, 0, 2]) * 1000)
np.save("complex.npy", np.zeros(1, "c8"))
np.save("structs.npy", np.zeros(1, "f4,i4"))
safetensors.numpy.save_file(
    {"layer.0:x": x, "other": np.ones(2, "f2")}, "two.safetensors", {"format": "np"}
)
