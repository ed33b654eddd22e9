"""Saves the tutorial's input, and its softmax with and without a causal mask."""

import numpy as np

x = np.random.default_rng(0).normal(0, 30, (32, 64)).astype(np.float32)
np.save("x.npy", x)
for name, scores in [("full", x), ("causal", np.where(np.tri(32, 64), x, -np.inf))]:
    weights = np.exp(scores.astype(np.float64))
    np.save(f"{name}.npy", (weights / weights.sum(1, keepdims=True)).astype(np.float32))
