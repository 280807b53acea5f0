"""How each skill departs from all skills, or each question from its skills, under normal priors."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

# Adam moves all parameters equally fast, so some are stored in smaller or larger units.
FINE, COARSE = 0.3, 2.0


class Part(NamedTuple):
    """One way in which a skill departs from all skills, or a question from its skills."""

    spread: float  # the standard deviation of its normal prior
    unit: float = 1.0
    # Roughly what one answer tells of it. If given, the fit may narrow the spread.
    information: float = 0.0


class Departures(nn.Module):
    """A row for each skill or question, in named parts."""

    columns: Tensor  # [the fields of a Part, columns]
    part_of: Tensor  # [columns]
    is_shared: Tensor  # [rows] what only one learner has met is left to that learner's own traits

    def __init__(self, rows: int, parts: dict[str, Part], **widths: int) -> None:
        super().__init__()
        self.widths = {name: widths.get(name, 1) for name in parts}
        part_of = torch.repeat_interleave(torch.tensor([*self.widths.values()]))
        self.stored = nn.Parameter(torch.zeros(rows, len(part_of)))
        self.openness = nn.Parameter(torch.ones(len(parts)))  # how much of each spread is kept
        columns = torch.tensor([*parts.values()])[part_of].T
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("part_of", part_of, persistent=False)
        self.register_buffer("is_shared", torch.zeros(rows))

    def forward(self, rows: Tensor) -> Tensor:
        values, (_, unit, _) = nn.functional.embedding(rows, self.stored), self.columns
        return values * unit * self.is_shared[rows].unsqueeze(-1)

    def parts(self, values: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.widths, values.split([*self.widths.values()], -1), strict=True))

    def prior(self, rows: Tensor, values: Tensor, attempts: Tensor) -> Tensor:
        """For one of a row's attempts. The second term integrates the row out, by Laplace's method:
        it makes a wide spread pay for the freedom that it gives."""
        spread, _, information = self.columns
        share = (COARSE * self.openness).sigmoid()[self.part_of].where(information > 0, 1)
        variance = (spread * share).square()
        freedom = (attempts[..., None] * information * variance).log1p()
        return (values.square() / variance + freedom).sum(-1) * self.is_shared[rows] / attempts / 2
