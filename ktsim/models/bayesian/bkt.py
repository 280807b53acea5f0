"""Bayesian knowledge tracing (Corbett and Anderson 1995), with or without forgetting."""

from typing import Literal

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, NonNegative, checked
from ktsim.models.base import State
from ktsim.models.bayesian import em, hmm
from ktsim.models.bayesian.hmm import FORGET, GUESS, LEARN, PRIOR, SLIP
from ktsim.models.compiled import Asked, SelfAnswering, kernel


class BKT(SelfAnswering):
    """A question's P(correct) is the mean over its skills, and each of them sees the answer."""

    by_skill: Tensor  # [skills + 1, 5]

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        forgets: bool,
        fitter: Literal["native", "pybkt"],
        starts: Count,
        shrinkage: NonNegative,
    ) -> None:
        super().__init__(vocabulary)
        self.forgets, self.fitter, self.starts, self.shrinkage = forgets, fitter, starts, shrinkage
        self.register_buffer(
            "by_skill", torch.from_numpy(np.tile(em.NEUTRAL, (len(vocabulary.skills) + 1, 1)))
        )

    def fit(self, train: Sequences, seed: int) -> None:
        skills = len(self.vocabulary.skills)
        if self.fitter == "pybkt":
            from ktsim.models.bayesian import pybkt

            fitted = pybkt.fit_skills(train, skills, self.forgets, self.starts, seed)
        else:
            fitted = em.fit_skills(train, skills, self.forgets, self.starts, self.shrinkage, seed)
        self.by_skill.copy_(torch.from_numpy(fitted))

    def start(self, count: int) -> State:
        return {"known": self.by_skill[:, PRIOR].repeat(count, 1)}

    def trace(self, state: State, asked: Asked) -> np.ndarray:
        return _trace(state["known"].numpy(), self.by_skill.numpy(), asked)

    def mastery_of(self, state: State, skills: np.ndarray) -> Tensor:
        return state["known"][np.arange(len(skills)), skills]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"skills": skill_table(self.vocabulary, self.by_skill.numpy(), hmm.PARAMETERS)}


def skill_table(vocabulary: Vocabulary, values: np.ndarray, names: tuple[str, ...]) -> pd.DataFrame:
    return pd.DataFrame({"skill": vocabulary.skills, **dict(zip(names, values[1:].T, strict=True))})


@kernel
def _trace(known: np.ndarray, by_skill: np.ndarray, asked: Asked) -> np.ndarray:
    _, skills, counts, items, answers, offsets, cutoffs = asked
    p = np.empty(len(items), np.float32)
    for learner in range(len(known)):
        for row in range(offsets[learner], offsets[learner + 1]):
            item, total = items[row], 0.0
            for k in range(counts[item]):
                skill = skills[item, k]
                guess, slip = by_skill[skill, GUESS], by_skill[skill, SLIP]
                total += hmm.chance_of(1, known[learner, skill], guess, slip)
            p[row] = total / counts[item]
            if len(cutoffs):
                answers[row] = p[row] > cutoffs[row]
            for k in range(counts[item] if len(answers) else 0):
                skill = skills[item, k]
                guess, slip = by_skill[skill, GUESS], by_skill[skill, SLIP]
                now = hmm.after_answer(answers[row], known[learner, skill], guess, slip)
                learn, forget = by_skill[skill, LEARN], by_skill[skill, FORGET]
                known[learner, skill] = hmm.after_practice(now, learn, forget)
    return p
