"""The logistic family: IRT, AFM, CFM, PFA and Best-LR are feature sets of this one model.

The log odds add up a weight for the question, an ease and two count weights for each of its skills,
weights for the counts on the question and overall, and the learner's ability. A conjunctive model
instead multiplies one such probability for each skill.
"""

from typing import Literal

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.data.sequences import Sequences, shards
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Positive, checked
from ktsim.models import counts
from ktsim.models.base import Questions, State
from ktsim.models.compiled import Asked, Compiled
from ktsim.models.counts import OVERALL, QUESTION, SKILL
from ktsim.models.logistic import kernels
from ktsim.threads import in_threads

Feature = Literal[
    "question",
    "ability",
    "skill_attempts",
    "skill_outcomes",
    "question_outcomes",
    "overall_outcomes",
]
ANSWERS_PER_PART = 16_384


class Logistic(Compiled):
    by_scope: Tensor  # see kernels.Weights
    by_question: Tensor
    ability_variance: Tensor

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        features: list[Feature],
        log_counts: bool,
        conjunctive: bool,
        penalty: Positive,
    ) -> None:
        super().__init__(vocabulary)
        self.features, self.log_counts = features, log_counts
        self.conjunctive, self.penalty = conjunctive, penalty
        skills, questions = len(vocabulary.skills), len(vocabulary.questions)
        self.tallies = counts.Tallies(skills, pooled=False)
        self.register_buffer("by_scope", torch.zeros(SKILL + skills + 1, 3).double())
        self.register_buffer("by_question", torch.zeros(questions + 1).double())
        self.register_buffer("ability_variance", torch.zeros(()).double())

    def prepare(self, train: Sequences) -> None:
        if "question_outcomes" in self.features:
            self.tallies.make_room(train)

    def design(self, tallied: np.ndarray) -> np.ndarray:
        """[answers, scopes, 2]: the counts that this feature set uses, and 0 for the others."""
        values = tallied.take([counts.RIGHTS, counts.WRONGS], axis=2)
        if "skill_attempts" in self.features:
            values[:, SKILL:, 0] += values[:, SKILL:, 1]
        for feature, scope in (("overall_outcomes", OVERALL), ("question_outcomes", QUESTION)):
            if feature not in self.features:
                values[:, scope] = 0
        if "skill_outcomes" not in self.features:
            values[:, SKILL:, int("skill_attempts" in self.features) :] = 0
        return np.log1p(values, out=values) if self.log_counts else values

    def fit(self, train: Sequences, seed: int) -> None:
        from ktsim.models.logistic.fitting import Part, Problem

        def part(learners: slice) -> Part:
            sequences = train.select(learners)
            return Part(learners, Asked.of(sequences), self.design(self.tallies.of(sequences)))

        parts = in_threads(part, shards(train.lengths, ANSWERS_PER_PART))
        problem = Problem(parts, len(self.by_scope), len(self.by_question), self.conjunctive)
        weights, variance = problem.solve(
            self.penalty, "question" in self.features, "ability" in self.features
        )
        self.by_scope.numpy()[:], self.by_question.numpy()[:], _ = weights
        self.ability_variance.fill_(variance)

    def start(self, count: int) -> State:
        variance = self.ability_variance.repeat(count)
        return self.tallies.start(count) | {"ability": 0 * variance, "variance": variance}

    def trace(self, state: State, asked: Asked) -> np.ndarray:
        return self._filter(state, asked, self.tallies.trace(state, asked))

    def respond(self, state: State, questions: Questions, cutoffs: Tensor) -> Tensor:
        """As the base class's, but the tallies are read once."""
        asked = Asked.once(questions)
        answered = asked.to_answer(cutoffs.numpy())
        p = self._filter(state, answered, self.tallies.trace(state, asked))
        self.tallies.trace(state, answered, reads=False)
        return torch.from_numpy(p)

    def _filter(self, state: State, asked: Asked, tallied: np.ndarray) -> np.ndarray:
        weights = kernels.Weights(
            self.by_scope.numpy(), self.by_question.numpy(), state["ability"].numpy()
        )
        design = self.design(tallied)
        return kernels.trace(weights, state["variance"].numpy(), self.conjunctive, design, asked)

    def tables(self) -> dict[str, pd.DataFrame]:
        by_scope, vocabulary = self.by_scope.numpy(), self.vocabulary
        skills = pd.DataFrame({"skill": vocabulary.skills, "ease": by_scope[SKILL + 1 :, 0]})
        if "skill_outcomes" in self.features:
            skills[["per_right", "per_wrong"]] = by_scope[SKILL + 1 :, 1:]
        elif "skill_attempts" in self.features:
            skills["per_attempt"] = by_scope[SKILL + 1 :, 1]
        tables, shared = {"skills": skills}, {}
        if "question" in self.features:
            own = vocabulary.usual.skills
            ease = self.by_question.numpy() + (by_scope[SKILL + own, 0] * (own > 0)).sum(1)
            tables["questions"] = pd.DataFrame(
                {"question": vocabulary.questions, "difficulty": -ease[1:]}
            )
        if "ability" in self.features:
            shared["ability_standard_deviation"] = float(self.ability_variance) ** 0.5
        for name, scope in (("overall", OVERALL), ("question", QUESTION)):
            if f"{name}_outcomes" in self.features:
                _, shared[f"{name}_per_right"], shared[f"{name}_per_wrong"] = by_scope[scope]
        if shared:
            tables["shared"] = pd.DataFrame(shared.items(), columns=["parameter", "value"])
        return tables
