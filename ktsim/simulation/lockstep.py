"""A class on a device, whose steps neither wait for the host nor tell it anything."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ktsim.arrays import CPU
from ktsim.models.base import State
from ktsim.simulation.classroom import Answers, Asker, Choice, Classroom


class Venue(NamedTuple):
    """Where a tutor keeps its arrays."""

    device: torch.device = CPU
    rests: bool = True  # whether a learner who is asked nothing may be asked again later

    def classroom(self, ask: Asker, state: State) -> Classroom:
        return Classroom(ask, state) if self.device == CPU else Lockstep(ask, state, self.rests)


ON_HOST = Venue()


class Lockstep(Classroom):
    """Takes and returns tensors on the model's device.

    The host does not know who is asked, so everyone answers. Those who should not have are put back
    as they were, which copies the whole state. Without `rests` their state is spent instead.
    """

    def __init__(self, ask: Asker, state: State, rests: bool) -> None:
        super().__init__(ask, state)
        self.rests = rests

    @torch.inference_mode()
    def step(self, choice: Choice, cutoffs: Tensor | None = None) -> Answers:
        state, (items, waits, real) = self._state, choice
        if waits is not None and self.tracer.uses_clock:
            self.wait(waits)
        asked, items = items >= 0, items.clamp(min=0)
        before = {name: part.clone() for name, part in state.items()} if self.rests else {}
        if real is None:
            answers = Answers(*(each * asked for each in self._answer(state, items, cutoffs)))
        else:
            answers = Answers(torch.empty(0), self._observe(state, items, real)[0] * asked)
        for name, part in before.items():
            mask = asked.view(-1, *[1] * (part.dim() - 1))
            torch.where(mask, state[name], part, out=state[name])
        return answers

    def twin(self) -> "Lockstep":
        state = {name: part.clone() for name, part in self._state.items()}
        return Lockstep(self.ask, state, self.rests)

    def _result(self, values: Tensor) -> Tensor:
        return values

    def _across(self, read: Callable[..., Tensor], candidates: Tensor) -> Tensor:
        return torch.stack([read(self, column) for column in candidates.unbind(1)], 1)

    @torch.inference_mode()
    def _each(self, work: Callable[..., Any], asked: Any, *given: Any) -> Any:
        return work(self._state, *given)
