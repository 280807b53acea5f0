"""Recurrent cells whose input projection is left to the caller, who can look it up.

torch's own cells must multiply every input by a matrix, which costs more than the recurrence.
Tensors lead with an axis of independent members, so that an ensemble runs as one.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ktsim.models.base import State


class Cell(nn.Module, ABC):
    gates: int  # the width of the input, in hidden sizes
    parts: tuple[str, ...] = ("hidden",)

    def __init__(self, size: int, members: int = 1) -> None:
        super().__init__()
        self.input_size = self.gates * size
        bound = size**-0.5
        self.weight = nn.Parameter(
            torch.empty(members, size, self.input_size).uniform_(-bound, bound)
        )

    def start(self, count: int) -> State:
        return {part: self.weight.new_zeros(count, *self.weight.shape[:2]) for part in self.parts}

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """[steps, members, learners, input] to the hidden state *before* each step."""

    @abstractmethod
    def step(self, state: State, inputs: Tensor) -> None:
        """Take [members, learners, input], which may be overwritten."""


class HiddenOnlyCell(Cell):
    def forward(self, inputs: Tensor) -> Tensor:
        hidden = [inputs.new_zeros(*inputs.shape[1:3], self.weight.shape[1])]
        for step in inputs[:-1].unbind():
            hidden.append(self.update(step, hidden[-1]))
        return torch.stack(hidden)

    def step(self, state: State, inputs: Tensor) -> None:
        hidden = state["hidden"].transpose(0, 1)
        hidden.copy_(self.update(inputs, hidden))

    @abstractmethod
    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor: ...


class TanhCell(HiddenOnlyCell):
    gates = 1

    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        return torch.baddbmm(inputs, hidden, self.weight).tanh()


class GRUCell(HiddenOnlyCell):
    gates = 3

    def update(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        size, recurrent = hidden.shape[-1], hidden @ self.weight
        reset, keep = (inputs[..., :-size] + recurrent[..., :-size]).sigmoid().chunk(2, -1)
        candidate = torch.addcmul(inputs[..., -size:], reset, recurrent[..., -size:]).tanh()
        return torch.lerp(candidate, hidden, keep)


class LSTMCell(Cell):
    """Gates in the order input, forget, candidate, output. The candidate is tanh(x / 2), written
    2 sigmoid(x) - 1, because one sigmoid over all four gates is several times faster."""

    gates = 4
    parts = ("hidden", "cell")

    def forward(self, inputs: Tensor) -> Tensor:
        hidden: Tensor = _UnrolledLSTM.apply(inputs, self.weight)
        return hidden

    def step(self, state: State, inputs: Tensor) -> None:
        hidden, cell = (state[part].transpose(0, 1) for part in self.parts)
        _lstm_step(inputs.contiguous(), self.weight, hidden, cell, hidden, cell)


def _lstm_step(
    gates: Tensor,
    weight: Tensor,
    hidden: Tensor,
    cell: Tensor,
    new_hidden: Tensor,
    new_cell: Tensor,
) -> None:
    write, keep, candidate, read = gates.baddbmm_(hidden, weight).sigmoid_().chunk(4, -1)
    torch.mul(cell, keep, out=new_cell).sub_(write).addcmul_(write, candidate, value=2)
    squashed = torch.add(new_cell, new_cell).sigmoid_()
    torch.mul(read, squashed.add_(squashed).sub_(1), out=new_hidden)


class _UnrolledLSTM(torch.autograd.Function):
    """Backpropagation through time by hand: five small operations a step, and the rest in bulk."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        gates = inputs[:-1].clone(memory_format=torch.contiguous_format)
        hidden, cell = (inputs.new_zeros(*inputs.shape[:3], weight.shape[1]) for _ in range(2))
        h, c = hidden.unbind(), cell.unbind()
        for t, step in enumerate(gates.unbind()):
            _lstm_step(step, weight, h[t], c[t], h[t + 1], c[t + 1])
        context.save_for_backward(gates, weight, hidden, cell)
        return hidden

    @staticmethod
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, Tensor]:
        gates, weight, hidden, cell = context.saved_tensors
        write, keep, candidate, read = gates.chunk(4, -1)
        squashed = (2 * cell[1:]).sigmoid_().mul_(2).sub_(1)
        cell_per_hidden = torch.addcmul(read, hidden[1:], squashed, value=-1)

        # First each gate's slope, which the loop then scales by the gradient that reaches it.
        d_inputs = gates.new_empty(len(hidden), *gates.shape[1:])
        d_inputs[-1] = 0
        d_gates = torch.addcmul(gates, gates, gates, value=-1, out=d_inputs[:-1])
        factors = 2 * candidate - 1, cell[:-1], 2 * write, squashed
        for slope, factor in zip(d_gates.chunk(4, -1), factors, strict=True):
            slope.mul_(factor)

        by_gate = d_gates.unflatten(-1, (4, -1))
        d_hidden = d_output[1:].clone(memory_format=torch.contiguous_format)
        d_cell, transposed = torch.zeros_like(cell[0]), weight.mT.contiguous()
        spread = d_cell.unsqueeze(-2)
        series = (
            d_hidden,
            d_inputs[1:],
            cell_per_hidden,
            by_gate[..., :3, :],
            by_gate[..., 3, :],
            keep,
        )
        for d_h, later, slope, into_cell, into_hidden, kept in reversed(
            list(zip(*(tensor.unbind() for tensor in series), strict=True))
        ):
            d_cell.addcmul_(d_h.baddbmm_(later, transposed), slope)
            into_cell.mul_(spread)
            into_hidden.mul_(d_h)
            d_cell.mul_(kept)
        return d_inputs, torch.einsum("tmbh,tmbg->mhg", hidden[:-1], d_gates)


CELLS: dict[str, type[Cell]] = {"lstm": LSTMCell, "gru": GRUCell, "tanh": TanhCell}
