"""Random numbers for kernels, from many small streams: SplitMix64 (Steele, Lea and Flood 2014).

A stream is one uint64. Add `STRIDE` to it, and `uniform` gives its next number.
"""

import numpy as np

from ktsim.models.compiled import inlined

STRIDE = np.uint64(0x9E3779B97F4A7C15)


def new_streams(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return rng.integers(2**64, size=shape, dtype=np.uint64)


@inlined
def uniform(stream: np.uint64) -> float:
    """From 0 to below 1, even as a float32."""
    bits = (stream ^ (stream >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int32(bits >> np.uint64(40)) / 2**24
