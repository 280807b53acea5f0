"""Functions that take tensors in Python and plain numbers in a kernel.

With them a formula is written once, for training, for a GPU and for the CPU's kernel.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.extending import overload, register_jitable
from scipy import special

from ktsim.models.compiled import FLOATING_POINT, Function

Number = Any  # a tensor, or a float

# Smaller shares would soon multiply to denormal numbers, which are slow.
MOST_LIFETIMES = 15.0
# A kernel reads exp and erf off tables, which is far quicker than a call, and as exact as float32.
FINENESS = 1024
_POINTS = np.arange(MOST_LIFETIMES * FINENESS + 2) / FINENESS
_DECAYS, _ERFS = np.exp(-_POINTS).astype(np.float32), special.erf(_POINTS).astype(np.float32)


def formula(function: Function) -> Function:
    return cast(Function, register_jitable(**FLOATING_POINT)(function))


@formula
def _read_off(table: np.ndarray, x: float) -> float:
    place = max(0.0, x * FINENESS)
    below = np.uint32(place)
    return float(table[below] + (place - below) * (table[below + np.uint32(1)] - table[below]))


def _on_numbers(same: Callable[[float], float]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        overload(function, jit_options=FLOATING_POINT)(lambda x: same)
        return function

    return register


@_on_numbers(lambda x: _read_off(_DECAYS, min(x, MOST_LIFETIMES)))
def decay(x: Number) -> Number:
    """exp(-x)"""
    return x.clamp(max=MOST_LIFETIMES).neg().exp()


@_on_numbers(lambda x: math.copysign(_read_off(_ERFS, min(abs(x), MOST_LIFETIMES)), x))
def erf(x: Number) -> Number:
    return x.erf()


@_on_numbers(lambda x: math.sqrt(x))
def root(x: Number) -> Number:
    return x.sqrt()


@_on_numbers(lambda x: 1 / math.sqrt(x))
def inverse_root(x: Number) -> Number:
    return x.rsqrt()


@formula
def bell(x: Number) -> Number:
    return decay(x * x)


@_on_numbers(lambda x: max(0.0, min(x, 1.0)))
def as_share(x: Number) -> Number:
    """Kept from 0 to 1."""
    return x.clamp(0, 1)
