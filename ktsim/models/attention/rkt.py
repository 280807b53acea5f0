"""RKT (Pandey and Srivastava 2020): SAKT's attention, mixed with weights that come from how the
questions are related, and that fade with time."""

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor, nn
from torch.nn import functional as F

from ktsim.data.clock import DAY
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, Fraction, checked
from ktsim.models.attention.block import Guide
from ktsim.models.attention.relations import Relations, folds_of
from ktsim.models.attention.sakt import SAKT
from ktsim.models.base import Questions, State, on_device
from ktsim.models.network import Batch

GAP, FOLD = range(2)  # an answer's features
ROW, SKILLS = range(2)  # a question's tags: its row of the relations, and a hash of its skills
PHI_UNIT = 8.0  # correlations are small, and Adam moves all weights equally fast


class RKT(SAKT):
    """With no clock, time is counted in answers."""

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        size: Count,
        heads: Count,
        window: Count,
        dropout: Fraction,
        clock: bool,
    ) -> None:
        super().__init__(vocabulary, size, heads, window, dropout)
        self.window, self.relations = window, Relations(vocabulary)
        self.uses_clock = clock and vocabulary.clock is not None
        self.pace = vocabulary.clock.pace if clock and vocabulary.clock else 1.0
        # One of each for each head.
        self.share, self.level, self.fading = (nn.Parameter(torch.zeros(heads)) for _ in range(3))
        self.by_phi, self.by_skills = (nn.Parameter(torch.ones(heads)) for _ in range(2))
        memories = np.geomspace(self.pace, 7 * DAY if self.uses_clock else window, heads)
        self.log_memory = nn.Parameter(torch.tensor(memories).log().float())

    def prepare(self, train: Sequences) -> None:
        self.relations.fit(train, self.window)

    def after_fit(self, train: Sequences) -> None:
        self.relations.without_fold = self.relations.without_fold[:0].clone()

    def features(self, sequences: Sequences) -> np.ndarray:
        gaps = self.pace + sequences.waits * self.uses_clock
        return np.column_stack([gaps, folds_of(sequences)[sequences.owners]]).astype(np.float32)

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        return super().describe(bank) | {"tags": self._tags(bank)}

    def knowledge(self, asked: Tensor, answered: Tensor, batch: Batch) -> Tensor:
        tags = self._tags(batch.bank[batch.items.T.ravel()]).unflatten(0, asked.shape[:2])
        times = batch.features[..., GAP].T.double().cumsum(1)
        folds = batch.features[0, :, FOLD, None, None].long() if self.training else None

        def guide(now: slice, seen: slice) -> Guide:
            ages = (times[:, now, None] - times[:, None, seen]).float().clamp(min=0)
            return self._guide(tags[:, now, None], tags[:, None, seen], ages, folds)

        return self.retriever(asked, answered, answered, guide)

    def start(self, count: int, rng: np.random.Generator) -> State:
        ages = self.share.new_zeros(count, self.window)
        tags = self.share.new_zeros(count, self.window, 2, dtype=torch.int64)
        return super().start(count, rng) | {"ages": ages, "tags": tags}

    def elapse(self, state: State, seconds: Tensor) -> None:
        state["ages"] += seconds[:, None] * self.uses_clock

    def predict(self, state: State, questions: Questions) -> Tensor:
        asked, tags = questions["vector"], questions["tags"][:, None, None]
        guide = self._guide(tags, state["tags"][:, None], state["ages"][:, None])
        return self.read_out(self.retriever.attend(state, asked, guide), asked).sigmoid()

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        at = torch.arange(len(answers), device=answers.device), state["steps"] % self.window
        state["tags"][at], state["ages"][at] = questions["tags"], state["ages"].new_zeros(())
        state["ages"] += self.pace
        super().observe(state, questions, answers)

    def _tags(self, bank: Bank) -> Tensor:
        """[items, 2]"""
        skills = bank.skills @ 1_000_003 ** np.arange(bank.skills.shape[1])  # which may wrap
        return on_device(np.column_stack([self.relations.rows(bank), skills]), self.device)

    def _guide(
        self, later: Tensor, earlier: Tensor, ages: Tensor, folds: Tensor | None = None
    ) -> Guide:
        """From tags that broadcast to [learners, steps, keys], as the ages do."""
        phi = PHI_UNIT * self.relations(later[..., ROW], earlier[..., ROW], folds)
        is_alike = (later[..., SKILLS] == earlier[..., SKILLS]) & (later[..., SKILLS] != 0)
        each = self.share, self.level, self.fading, self.by_phi, self.by_skills, self.log_memory
        share, level, fading, by_phi, by_skills, log_memory = (w[:, None, None] for w in each)
        faded = F.softplus(fading) * (ages[:, None] * (-log_memory).exp()).log1p()
        related = level + by_phi * phi[:, None] + by_skills * is_alike[:, None]
        return Guide(related - faded, share.sigmoid())
