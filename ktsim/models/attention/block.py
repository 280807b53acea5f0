"""Attention over a bounded window of past answers.

Positions are relative and the window slides, so stepping with a ring of cached keys and values
gives what a whole sequence gives, at a cost that stops growing once the window is full.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktsim.errors import KtsimError
from ktsim.models.base import State
from ktsim.models.layers import dropout

HIDDEN = -1e4  # the score of a key that may not be seen


class Guide(NamedTuple):
    """A second opinion on what to attend to."""

    scores: Tensor  # [learners, heads, steps, keys]
    share: Tensor  # [heads, 1, 1] of the weights


class Block(nn.Module):
    """Attends to earlier steps only, or to a blank; the current step comes in by the residual."""

    def __init__(
        self, name: str, size: int, heads: int, window: int, rate: float, monotonic: bool
    ) -> None:
        super().__init__()
        if size % heads:
            raise KtsimError(f"Bad setting heads={heads}: it must divide size={size}.")
        self.name, self.heads, self.window, self.rate = name, heads, window, rate
        self.query, self.key, self.value, self.mix = (nn.Linear(size, size) for _ in range(4))
        self.widen, self.narrow = nn.Linear(size, size), nn.Linear(size, size)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(2))
        # Heads begin with different spans of attention. Index 0 is the step just before.
        slopes = torch.linspace(0.2, 2, heads)[:, None]
        self.by_age = nn.Parameter(-slopes * torch.arange(1, window + 1).log())
        self.decay = nn.Parameter(torch.full((heads, 1, 1), -2.0)) if monotonic else None

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        guide: Callable[[slice, slice], Guide] | None = None,
    ) -> Tensor:
        """All are [learners, steps, size]. `guide` takes the steps that ask, and those seen."""
        q = self._split(self.query(queries))
        k = self._split(self.key(keys))
        v = self._split(self.value(values))
        steps, parts = torch.arange(q.shape[2], device=q.device), []
        for begin in range(0, len(steps), self.window):
            now = slice(begin, begin + self.window)
            seen = slice(max(0, begin - self.window), begin + self.window)
            age = steps[now, None] - steps[seen] - 1
            bias = self.by_age[:, age.clamp(0, self.window - 1)].masked_fill(
                (age < 0) | (age >= self.window), HIDDEN
            )
            scores = self._scores(q[:, :, now], k[:, :, seen])
            parts.append(self._weigh(scores, bias, age, guide and guide(now, seen)) @ v[:, :, seen])
        return self._finish(queries, torch.cat(parts, dim=2))

    def start(self, count: int) -> State:
        shape = count, self.heads, self.window, self.key.out_features // self.heads
        return {f"{self.name}_{part}": self.by_age.new_zeros(shape) for part in ("keys", "values")}

    def attend(self, state: State, queries: Tensor, guide: Guide | None = None) -> Tensor:
        """One step: [learners, size]. The guide's scores are in the order of the ring."""
        steps = state["steps"][:, None]
        # Off the CPU, asking how much of the ring is in use would make the step wait.
        filled = max(1, min(int(steps.max()), self.window)) if steps.is_cpu else self.window
        keys, values = (state[f"{self.name}_{part}"][:, :, :filled] for part in ("keys", "values"))
        age = torch.arange(filled - 1, -1, -1, device=steps.device)
        slots = ((steps - 1 - age) % filled)[:, None, None].expand(-1, self.heads, 1, -1)
        bias = self.by_age[:, None, age].masked_fill((age >= steps)[:, None, None], HIDDEN)
        scores = self._scores(self._split(self.query(queries[:, None])), keys).gather(3, slots)
        if guide:
            guide = Guide(guide.scores.gather(3, slots), guide.share)
        weights = torch.empty_like(scores).scatter_(3, slots, self._weigh(scores, bias, age, guide))
        return self._finish(queries[:, None], weights @ values)[:, 0]

    def remember(self, state: State, keys: Tensor, values: Tensor) -> None:
        learners, slots = torch.arange(len(keys), device=keys.device), state["steps"] % self.window
        for part, vectors in (("keys", self.key(keys)), ("values", self.value(values))):
            state[f"{self.name}_{part}"][learners, :, slots] = vectors.unflatten(
                1, (self.heads, -1)
            )

    def _split(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries * queries.shape[-1] ** -0.5) @ keys.mT

    def _weigh(self, scores: Tensor, bias: Tensor, age: Tensor, guide: Guide | None) -> Tensor:
        """From scores whose last axis runs from the oldest key to the newest."""
        if self.decay is not None:
            # AKT's distance: the age, times the attention on all that is newer.
            with torch.no_grad():
                newer = 1 - scores.masked_fill(bias <= HIDDEN, HIDDEN).softmax(-1).cumsum(-1)
                distance = newer.mul_(age + 1).clamp_(min=0).add_(1).sqrt_()
            scores = scores * (distance * -F.softplus(self.decay)).exp()
        weights = _beside_a_blank(scores + bias)
        if guide is None:
            return weights
        guided = _beside_a_blank(guide.scores.masked_fill(bias <= HIDDEN, HIDDEN))
        return weights.lerp(guided, guide.share)

    def _finish(self, queries: Tensor, attended: Tensor) -> Tensor:
        mixed = self.mix(attended.transpose(1, 2).flatten(2))
        hidden = self.norms[0](queries + dropout(mixed, self.rate, self.training))
        return self.norms[1](
            hidden + dropout(self.narrow(self.widen(hidden).relu()), self.rate, self.training)
        )


def _beside_a_blank(scores: Tensor) -> Tensor:
    """The blank has the score 0 and no value. It lets the weights say how much there is to see."""
    return F.pad(scores, (0, 1)).softmax(-1)[..., :-1]
