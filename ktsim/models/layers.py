"""Pieces that the neural models share."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktsim.data.sequences import Bank
from ktsim.data.vocabulary import Vocabulary

Embedding = Literal["question", "skill", "joint"]

# Rarer questions are treated as new ones. Their few answers could not train a vector anyway.
MOST_QUESTION_VECTORS = 20_000


class ItemVectors(nn.Module):
    """A vector for each item: its question's, the mean of its skills', or both."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        embedding: Embedding,
        size: int,
        scale: float,
        most_questions: int = MOST_QUESTION_VECTORS,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        self.trained = vocabulary.usual[: min(vocabulary.trained_questions, most_questions) + 1]
        self.skill_count = len(vocabulary.skills) + 1
        if embedding != "skill":
            self.questions = nn.Parameter(scale * torch.randn(len(self.trained), size))
        if embedding != "question":
            self.skills = nn.Parameter(scale * torch.randn(self.skill_count, size))

    def forward(self, bank: Bank) -> list[Tensor]:
        """One [items, size] tensor, or two for a joint embedding."""
        if self.embedding == "skill":
            return [skill_mean(self.skills, bank)]
        own = np.where(bank.question < len(self.trained), bank.question, 0)
        number = torch.from_numpy(own).to(self.questions.device)
        vectors, is_new = self.questions.index_select(0, number), (number == 0)[:, None]
        if self.embedding == "joint":
            return [vectors.masked_fill(is_new, 0), skill_mean(self.skills, bank)]
        if own.all():
            return [vectors]
        return [torch.where(is_new, skill_mean(self._typical_questions(), bank), vectors)]

    def project(self, bank: Bank, weight: Tensor, bias: Tensor) -> Tensor:
        """A linear layer over an item's vectors, side by side."""
        if self.embedding == "question" or len(bank) < self.skill_count:
            return F.linear(torch.cat(self(bank), dim=1), weight, bias)
        # With fewer skills than items, it is cheaper to average after the layer.
        size = self.skills.shape[1]
        projected = skill_mean(F.linear(self.skills, weight[:, -size:]), bank).add_(bias)
        return (
            projected
            if self.embedding == "skill"
            else projected.addmm_(self(bank)[0], weight[:, :size].T)
        )

    @torch.no_grad()
    def shift(self, common: Tensor) -> None:
        """Add one vector to every item's, so that what all items teach is learned only once."""
        (self.questions if self.embedding == "question" else self.skills).add_(common)

    def _typical_questions(self) -> Tensor:
        """For each skill, the mean vector of its trained questions."""
        questions, places = np.nonzero(self.trained.skills)
        skills = self.trained.skills[questions, places]
        order = np.argsort(skills, kind="stable")
        offsets = np.searchsorted(skills[order], np.arange(self.skill_count))
        bags = (torch.from_numpy(a).to(self.questions.device) for a in (questions[order], offsets))
        return F.embedding_bag(next(bags), self.questions.detach(), next(bags), mode="mean")


def initial_weight(fan_in: int, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def skill_mean(vectors: Tensor, bank: Bank) -> Tensor:
    """Average rows of `vectors` over each item's skills. The unknown skill is the zero vector."""
    skills = torch.from_numpy(bank.skills).to(vectors.device)
    return F.embedding_bag(skills, vectors, mode="mean", padding_idx=0)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout at a resolution of 1/256. Drawing eight masks at a time is far faster on a CPU."""
    if not training or not rate:
        return values
    words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device)
    draws = words.random_(-(2**63), None).view(torch.uint8)[: values.numel()].view(values.shape)
    dropped = min(round(256 * rate), 255)
    return values * (draws >= dropped).view(torch.uint8).to(values.dtype).mul_(
        256 / (256 - dropped)
    )
