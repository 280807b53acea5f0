"""Arrays that are NumPy's on the CPU, where it is the quicker, and tensors on any other device.

Code for both keeps to what the two libraries spell alike, and in a step to what needs no value on
the host: no `any`, no `nonzero`, no indexing by a mask.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Array: TypeAlias = Any

CPU = torch.device("cpu")
DRAWS_AHEAD = 64


def library(array: Array) -> Any:
    return torch if isinstance(array, Tensor) else np


def as_type(array: Array, name: str) -> Array:
    """Torch would make float32 of whole numbers times a fraction, where NumPy makes float64."""
    return array.to(getattr(torch, name)) if isinstance(array, Tensor) else np.asarray(array, name)


def on_device(array: Array, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if device == CPU and tensor.is_cpu:
        return tensor
    if tensor.is_cpu and device.type == "cuda":  # only from pinned memory does a copy not wait
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def on_host(array: Array) -> np.ndarray:
    if isinstance(array, Tensor):
        return (array if array.is_cpu else array.cpu()).numpy()
    return np.asarray(array)


def placed(array: Array, device: torch.device) -> Array:
    return on_host(array) if device == CPU else on_device(array, device)


def lazy_zeros(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    """NumPy's zeros take no memory until they are written to."""
    if device == CPU:
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)


def take(values: Array, index: Array) -> Array:
    """`values[index]`, which NumPy is slow at unless the index is int64."""
    return values[index] if isinstance(values, Tensor) else values.take(index)


def put_where(who: Array, target: Array, cells: Array, values: Array) -> None:
    """`target[cells[who]] = values[who]`, for cells that are all valid and distinct."""
    if isinstance(target, Tensor):
        target[cells] = torch.where(who, values, target[cells])
    else:
        rows = np.flatnonzero(who)
        target[cells[rows]] = values[rows]


class DrawnAhead:
    """A generator's numbers in its own order, sent to a device for many steps at once."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self._rng, self._device = rng, device
        self._left: dict[tuple[Any, ...], Tensor] = {}

    def random(self, size: Any, dtype: Any = np.float64) -> Tensor:
        return self._next("random", size, dtype=dtype)

    def integers(self, high: int, size: Any) -> Tensor:
        return self._next("integers", size, low=0, high=high)

    def _next(self, method: str, size: Any, **options: Any) -> Tensor:
        kind, count = (method, *options.values()), math.prod(np.atleast_1d(size).tolist())
        left = self._left.get(kind)
        if left is None or len(left) < count:
            drawn = getattr(self._rng, method)(size=DRAWS_AHEAD * count, **options)
            fresh = on_device(drawn, self._device)
            left = fresh if left is None else torch.cat([left, fresh])
        self._left[kind] = left[count:]
        return left[:count].view(size)


def generator_on(device: torch.device, rng: np.random.Generator) -> Any:
    return rng if device == CPU else DrawnAhead(rng, device)
