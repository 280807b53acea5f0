"""Recurrent cells whose input projection is left to the caller, who can look it up.

torch's own cells must multiply every input by a matrix, which costs more than the recurrence.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ktsim.models.base import State
from ktsim.models.layers import initial_weight

LONGEST_MEMORY = 60  # steps, in a cell that has not been trained yet


class Cell(nn.Module, ABC):
    keeping: tuple[int, ...]  # for each gate: 1 if it keeps the state, -1 if it overwrites it
    parts: tuple[str, ...] = ("hidden",)

    def __init__(self, size: int) -> None:
        super().__init__()
        self.input_size = len(self.keeping) * size
        self.weight = initial_weight(size, size, self.input_size)

    def initial_bias(self) -> Tensor:
        """For the input. Units that begin with memories of many lengths (Tallec and Ollivier 2018)
        save the epochs that it takes to grow long ones."""
        spans = torch.empty(len(self.weight)).uniform_(1, LONGEST_MEMORY)
        return torch.outer(torch.tensor(self.keeping), spans.log()).flatten()

    def start(self, count: int) -> State:
        return {part: self.weight.new_zeros(count, len(self.weight)) for part in self.parts}

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """From [steps, learners, input] to the hidden state *before* each step. The inputs may be
        overwritten."""

    @abstractmethod
    def step(self, state: State, inputs: Tensor) -> None:
        """Take in [learners, input], which may be overwritten."""


class HiddenOnlyCell(Cell):
    def forward(self, inputs: Tensor) -> Tensor:
        hidden = [self.start(inputs.shape[1])["hidden"]]
        for step in inputs[:-1].unbind():
            hidden.append(self.update(step, hidden[-1]))
        return torch.stack(hidden)

    def step(self, state: State, inputs: Tensor) -> None:
        state["hidden"].copy_(self.update(inputs, state["hidden"]))

    @abstractmethod
    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor: ...


class TanhCell(HiddenOnlyCell):
    keeping = (0,)

    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.addmm(inputs, hidden, self.weight).tanh()


class GRUCell(HiddenOnlyCell):
    keeping = (0, 1, 0)

    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        size, recurrent = hidden.shape[1], hidden @ self.weight
        reset, keep = (inputs[:, :-size] + recurrent[:, :-size]).sigmoid().chunk(2, 1)
        candidate = torch.addcmul(inputs[:, -size:], reset, recurrent[:, -size:]).tanh()
        return torch.lerp(candidate, hidden, keep)


class LSTMCell(Cell):
    """Gates in the order input, forget, candidate, output.

    A sigmoid is several times faster than tanh, and tanh(x) = 2 sigmoid(2x) - 1. So the candidate's
    input and the cell are both kept at twice their usual scale.
    """

    keeping = (-1, 1, 0, 0)
    parts = ("hidden", "cell")

    def forward(self, inputs: Tensor) -> Tensor:
        hidden: Tensor = _UnrolledLSTM.apply(inputs, self.weight)
        return hidden

    def step(self, state: State, inputs: Tensor) -> None:
        _lstm_step(inputs, self.weight, state["hidden"], state["cell"], state["hidden"])


def _lstm_step(
    gates: Tensor,
    weight: Tensor,
    hidden: Tensor,
    cell: Tensor,
    new_hidden: Tensor,
) -> None:
    """Moves `cell` on in place."""
    write, keep, candidate, read = gates.addmm_(hidden, weight).sigmoid_().unsafe_chunk(4, 1)
    cell.mul_(keep).sub_(write, alpha=2).addcmul_(write, candidate, value=4)
    torch.neg(read, out=new_hidden).addcmul_(read, cell.sigmoid(), value=2)


class _UnrolledLSTM(torch.autograd.Function):
    """Backpropagation through time by hand: five small operations a step, and the rest in bulk."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        gates = inputs.detach()[:-1]
        hidden, cell = (inputs.new_zeros(*inputs.shape[:-1], len(weight)) for _ in range(2))
        h, c = hidden.unbind(), cell.unbind()
        for t, step in enumerate(gates.unbind()):
            _lstm_step(step, weight, h[t], c[t + 1].copy_(c[t]), h[t + 1])
        context.save_for_backward(gates, weight, hidden, cell)
        return hidden

    @staticmethod
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, Tensor]:
        gates, weight, hidden, cell = context.saved_tensors
        write, keep, candidate, read = gates.chunk(4, -1)
        squashed = cell[1:].sigmoid().mul_(2).sub_(1)
        cell_slopes = torch.addcmul(read, hidden[1:], squashed, value=-1).mul_(0.5)

        # First each gate's slope, which the loop then scales by the gradient that reaches it.
        d_inputs = gates.new_empty(len(hidden), *gates.shape[1:])
        d_inputs[-1] = 0
        d_gates = torch.addcmul(gates, gates, gates, value=-1, out=d_inputs[:-1])
        factors = 4 * candidate - 2, cell[:-1], 4 * write, squashed
        for slope, factor in zip(d_gates.chunk(4, -1), factors, strict=True):
            slope.mul_(factor)

        into_cell, into_hidden = d_gates.unflatten(-1, (4, -1)).split(3, dim=-2)
        d_hidden = d_output[1:].clone()
        d_cell, transposed = torch.zeros_like(cell[0]), weight.mT.contiguous()
        d_cell_by_gate = d_cell.unsqueeze(-2)
        series = d_hidden, d_inputs[1:], cell_slopes, into_cell, into_hidden.squeeze(-2), keep
        steps = list(zip(*(tensor.unbind() for tensor in series), strict=True))
        for d_h, later, cell_slope, d_writing, d_reading, kept in reversed(steps):
            d_cell.addcmul_(d_h.addmm_(later, transposed), cell_slope)
            d_writing.mul_(d_cell_by_gate)
            d_reading.mul_(d_h)
            d_cell.mul_(kept)
        return d_inputs, hidden[:-1].flatten(0, 1).T @ d_gates.flatten(0, 1)


CELLS: dict[str, type[Cell]] = {"lstm": LSTMCell, "gru": GRUCell, "tanh": TanhCell}
