"""A GPU for machines that have none. It computes on the CPU, refuses what CUDA refuses, and counts
what would make CUDA wait."""

import copy
from collections import Counter

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import ktsim

GPU = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "bincount"}
SIZED_BY_VALUES |= {"unique_consecutive", "repeat_interleave"}
# A module's `to` compares the old parameter with the new one, and then swaps their storage.
MOVING_A_MODULE = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__"}


class PretendGPU(TorchFunctionMode):
    """A tensor is on it if its storage is marked, so views and parameters follow."""

    def __init__(self):
        super().__init__()
        self.waits, self.uploads = Counter(), 0

    def take(self, model):
        """A copy of the model, on this device."""
        moved = ktsim.Simulator(copy.deepcopy(model.checkpoint))
        with self:
            moved.tracer.move_to(GPU)
        return moved

    def run(self, job):
        self.waits, self.uploads = Counter(), 0
        with self:
            return job()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        arrays = list(_arrays([args, list(kwargs.values())]))
        is_here = any(map(_is_here, arrays))
        if name in MOVING_A_MODULE:
            return function(*args, **kwargs)
        if name == "__get__" and is_here and function.__self__.__name__ in ("device", "is_cpu"):
            return GPU if function.__self__.__name__ == "device" else False
        if name == "pin_memory":
            return _mark(args[0].clone(), "pinned")
        if name == "cpu" or (name == "to" and isinstance(args[1], torch.device | str)):
            to_here = name == "to" and torch.device(args[1]).type == "cuda"
            return self._copy(args[0], to_here, kwargs.get("non_blocking"))
        if is_made_here := torch.device(kwargs.get("device") or "cpu").type == "cuda":
            kwargs["device"] = "cpu"
        if name in ("tensor", "as_tensor", "asarray", "new_tensor") and (is_here or is_made_here):
            self.waits[name] += 1
        if is_here:
            self._check(name, args, arrays)
        result = function(*args, **kwargs)
        for tensor in _arrays(result) if is_here or is_made_here else ():
            _mark(tensor, "here")
        return result

    def _copy(self, tensor, to_here, non_blocking):
        if _is_here(tensor) == to_here:
            return tensor
        if to_here and non_blocking and _place(tensor) == "pinned":
            self.uploads += 1
        else:
            self.waits["copy"] += 1
        return _mark(tensor.clone(), "here" if to_here else "host")

    def _check(self, name, args, arrays):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        from_host = any(array.ndim and not _is_here(array) for array in arrays)
        if name in ("__getitem__", "__setitem__"):
            if not _is_here(args[0]):
                raise RuntimeError("A tensor on the host is indexed or set from the GPU.")
            index = [part for part in _arrays(args[1]) if _is_here(part)]
            needs_values = any(part.dtype == torch.bool or not part.ndim for part in index)
            sends_number = index and len(args) == 3 and not _is_here(args[2])
            if from_host or needs_values or sends_number:
                self.waits[name] += 1
        elif from_host and name != "copy_":
            raise RuntimeError(f"{name} mixes the GPU and the host.")
        elif from_host or name in READS | SIZED_BY_VALUES or (name, len(args)) == ("where", 1):
            self.waits[name] += 1


def _arrays(value):
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _arrays(part)


def _place(array):
    return isinstance(array, Tensor) and getattr(array.untyped_storage(), "place", "host")


def _is_here(array):
    return _place(array) == "here"


def _mark(tensor, place):
    tensor.untyped_storage().place = place
    return tensor
