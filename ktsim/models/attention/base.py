"""What the attention models share: their state, their vectors and their head."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from ktsim.data.vocabulary import Vocabulary
from ktsim.models.attention.block import Block
from ktsim.models.base import State
from ktsim.models.layers import dropout
from ktsim.models.network import Batch, Network


class Attentive(Network):
    """`describe` gives each question's vector, and its "answered" vector for either answer."""

    def __init__(self, vocabulary: Vocabulary, size: int, rate: float) -> None:
        super().__init__(vocabulary)
        self.rate = rate
        self.head, self.output = nn.Linear(2 * size, size), nn.Linear(size, 1)

    @property
    def learners_per_block(self) -> int:
        return min(super().learners_per_block, 256 if self.device.type == "cpu" else 8192)

    def start(self, count: int, rng: np.random.Generator) -> State:
        steps = torch.zeros(count, dtype=torch.int64, device=self.device)
        caches = [block.start(count) for block in self.modules() if isinstance(block, Block)]
        return {"steps": steps} | {k: v for cache in caches for k, v in cache.items()}

    def logits(self, batch: Batch) -> Tensor:
        questions, shape = self.ask(batch.bank, batch.items.T.ravel()), batch.items.T.shape
        asked = questions["vector"].unflatten(0, shape)
        answered = questions.given("answered", batch.answers.T.flatten()).unflatten(0, shape)
        return self.read_out(self.knowledge(asked, answered, batch), asked).T

    def read_out(self, knowledge: Tensor, asked: Tensor) -> Tensor:
        hidden = self.head(torch.cat([knowledge, asked], dim=-1)).relu()
        logits: Tensor = self.output(dropout(hidden, self.rate, self.training))
        return logits.squeeze(-1)

    @abstractmethod
    def knowledge(self, asked: Tensor, answered: Tensor, batch: Batch) -> Tensor:
        """What the earlier answers say about each question: [learners, steps, size]."""
