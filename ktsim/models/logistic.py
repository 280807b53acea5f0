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
from scipy.optimize import minimize
from torch import Tensor

from ktsim.data.sequences import Bank, Sequences, shards
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Positive, checked
from ktsim.models import counts
from ktsim.models.base import State
from ktsim.models.compiled import Compiled, in_threads, inlined, kernel
from ktsim.models.counts import OVERALL, QUESTION, SKILL

Feature = Literal[
    "question",
    "ability",
    "skill_attempts",
    "skill_outcomes",
    "question_outcomes",
    "overall_outcomes",
]
ANSWERS_PER_PART = 32_768


class Logistic(Compiled):
    # Rows are the overall counts, the question's counts, then skills from 0. Columns are the ease,
    # the weight of right answers (or of attempts), and that of wrong ones.
    by_scope: Tensor
    by_question: Tensor
    ability_variance: Tensor
    question_slots: Tensor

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
        self.features, self.log_counts, self.conjunctive, self.penalty = (
            features,
            log_counts,
            conjunctive,
            penalty,
        )
        self.register_buffer(
            "by_scope", torch.zeros(SKILL + len(vocabulary.skills) + 1, 3, dtype=torch.float64)
        )
        self.register_buffer(
            "by_question", torch.zeros(len(vocabulary.questions) + 1, dtype=torch.float64)
        )
        self.register_buffer(
            "ability_variance", torch.tensor(float("ability" in features), dtype=torch.float64)
        )
        self.register_buffer("question_slots", torch.tensor(1))

    @property
    def tallies(self) -> counts.Tallies:
        return counts.Tallies(int(self.question_slots), len(self.vocabulary.skills), pooled=False)

    def prepare(self, train: Sequences) -> None:
        if "question_outcomes" in self.features:
            self.question_slots.fill_(counts.question_slots(train))

    def design(self, tallied: np.ndarray) -> np.ndarray:
        """[answers, scopes, 2]: the counts that this feature set uses, and 0 for the others."""
        values = tallied[..., [counts.RIGHTS, counts.WRONGS]].copy()
        if "skill_attempts" in self.features:
            values[:, SKILL:, 0] += values[:, SKILL:, 1]
        for feature, scope in (("overall_outcomes", OVERALL), ("question_outcomes", QUESTION)):
            values[:, scope] *= feature in self.features
        if "skill_outcomes" not in self.features:
            values[:, SKILL:, int("skill_attempts" in self.features) :] = 0
        return np.log1p(values, out=values) if self.log_counts else values

    def fit(self, train: Sequences, seed: int) -> None:
        """The posterior mode, by L-BFGS in coordinates that are scaled by their curvature.

        Training learners' abilities are fitted too, for the other weights' sake, and then dropped.
        """
        blocks = shards(train.lengths, ANSWERS_PER_PART)
        parts = [train.select(rows) for rows in blocks]
        designs = in_threads(
            lambda part: self.design(self.tallies.of(part, np.zeros(len(part.items), np.float32))),
            parts,
        )
        sizes = np.cumsum([self.by_scope.numel(), len(self.by_question)])
        free = np.repeat(
            [1.0, "question" in self.features, "ability" in self.features],
            [*np.diff(sizes, prepend=0), len(train)],
        )
        precision = np.full(len(free), self.penalty)

        def split(vector: np.ndarray) -> tuple[np.ndarray, ...]:
            by_scope, by_question, abilities = np.split(vector, sizes)
            return by_scope.reshape(-1, 3), by_question, abilities

        def evaluate(weights: np.ndarray, curvature: bool) -> tuple[float, np.ndarray]:
            by_scope, by_question, abilities = split(weights)

            def accumulate(turn: int) -> tuple[float, np.ndarray]:
                total, sums = 0.0, np.zeros_like(weights)
                for rows, part, design in list(zip(blocks, parts, designs, strict=True))[turn::2]:
                    into = split(sums)
                    total += _accumulate(
                        by_scope,
                        by_question,
                        abilities[rows],
                        self.conjunctive,
                        design,
                        part.bank.question,
                        part.bank.skills,
                        part.bank.skill_counts,
                        part.items,
                        part.answers,
                        part.offsets,
                        curvature,
                        into[0],
                        into[1],
                        into[2][rows],
                    )
                return total, sums

            (first, sums), (second, more) = in_threads(accumulate, range(2))
            return first + second, sums + more

        def objective(
            step: np.ndarray, origin: np.ndarray, scale: np.ndarray
        ) -> tuple[float, np.ndarray]:
            weights = origin + scale * step
            loss, gradient = evaluate(weights, curvature=False)
            # Skills shrink toward their mean, which an unknown skill thereby takes.
            departure = weights.copy()
            split(departure)[0][SKILL:] -= split(weights)[0][SKILL:].mean(0) * 0.999
            return loss + (precision * departure) @ weights / 2, scale * (
                gradient + precision * departure
            )

        weights = np.zeros(len(free))
        for iterations in (10, 15, 200) if "ability" in self.features else (10, 200):
            curvature = evaluate(weights, curvature=True)[1]
            if (abilities := split(weights)[2]).any():
                # MacKay's estimate of the abilities' spread.
                certain = split(curvature / (curvature + precision))[2].sum()
                split(precision)[2][:] = np.clip(certain / (abilities @ abilities), 0.1, 100)
                self.ability_variance.fill_(1 / precision[-1])
            scale = free / np.sqrt(curvature + precision)
            options = {"maxiter": iterations, "ftol": 1e-6}
            weights += (
                scale
                * minimize(
                    objective,
                    np.zeros_like(weights),
                    (weights, scale),
                    "L-BFGS-B",
                    jac=True,
                    options=options,
                ).x
            )
        self.by_scope.numpy()[:], self.by_question.numpy()[:], _ = split(weights)

    def start(self, count: int) -> State:
        ability = torch.tensor(
            [0, float(self.ability_variance)], dtype=torch.float64
        )  # mean, variance
        return self.tallies.start(count) | {"ability": ability.repeat(count, 1)}

    def trace(
        self, state: State, bank: Bank, items: np.ndarray, answers: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        design = self.design(
            self.tallies.trace(
                state, bank, items, answers, np.zeros(len(items), np.float32), offsets
            )
        )
        return _trace(
            self.by_scope.numpy(),
            self.by_question.numpy(),
            state["ability"].numpy(),
            self.conjunctive,
            design,
            bank.question,
            bank.skills,
            bank.skill_counts,
            items,
            answers,
            offsets,
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        by_scope, usual = self.by_scope.numpy(), self.vocabulary.usual
        skills = pd.DataFrame({"skill": self.vocabulary.skills, "ease": by_scope[SKILL + 1 :, 0]})
        if "skill_outcomes" in self.features:
            skills[["per_right", "per_wrong"]] = by_scope[SKILL + 1 :, 1:]
        elif "skill_attempts" in self.features:
            skills["per_attempt"] = by_scope[SKILL + 1 :, 1]
        tables = {"skills": skills}
        if "question" in self.features:
            ease = self.by_question.numpy() + (
                by_scope[SKILL + usual.skills, 0] * (usual.skills > 0)
            ).sum(1)
            tables["questions"] = pd.DataFrame(
                {"question": self.vocabulary.questions, "difficulty": -ease[1:]}
            )
        shared = (
            {"ability_standard_deviation": float(self.ability_variance) ** 0.5}
            if "ability" in self.features
            else {}
        )
        for name, scope in (("overall", OVERALL), ("question", QUESTION)):
            if f"{name}_outcomes" in self.features:
                shared |= {
                    f"{name}_per_right": by_scope[scope, 1],
                    f"{name}_per_wrong": by_scope[scope, 2],
                }
        return tables | (
            {"shared": pd.DataFrame(shared.items(), columns=["parameter", "value"])}
            if shared
            else {}
        )


@inlined
def _factors(
    by_scope: np.ndarray,
    common: float,
    conjunctive: bool,
    design: np.ndarray,
    row: int,
    skills: np.ndarray,
    item: int,
    count: int,
    scale: float,
    out: np.ndarray,
) -> tuple[float, float]:
    """P(correct), and the slope of its logarithm in the ability. out[k] gets that slope for skill k."""
    shared = common
    for scope in range(SKILL):
        shared += (
            by_scope[scope, 1] * design[row, scope, 0] + by_scope[scope, 2] * design[row, scope, 1]
        )
    p, slope = 1.0, 0.0
    for k in range(count):
        at = SKILL + skills[item, k]
        own = (
            by_scope[at, 0]
            + by_scope[at, 1] * design[row, SKILL + k, 0]
            + by_scope[at, 2] * design[row, SKILL + k, 1]
        )
        if conjunctive or k == count - 1:
            factor = 1 / (1 + np.exp(-min(max(scale * (shared + own), -15.0), 15.0)))
            p, slope, out[k] = p * factor, slope + 1 - factor, 1 - factor
        else:
            shared += own
    for k in range(0 if conjunctive else count - 1):
        out[k] = slope
    return p, slope


@kernel
def _accumulate(
    by_scope: np.ndarray,
    by_question: np.ndarray,
    abilities: np.ndarray,
    conjunctive: bool,
    design: np.ndarray,
    question: np.ndarray,
    skills: np.ndarray,
    counts: np.ndarray,
    items: np.ndarray,
    answers: np.ndarray,
    offsets: np.ndarray,
    curvature: bool,
    into_scope: np.ndarray,
    into_question: np.ndarray,
    into_ability: np.ndarray,
) -> float:
    """The log loss. Adds its gradient, or else the diagonal of its Fisher information."""
    loss, product, slopes = 0.0, 1.0, np.empty(skills.shape[1])
    for learner in range(len(abilities)):
        for row in range(offsets[learner], offsets[learner + 1]):
            item = items[row]
            p, slope = _factors(
                by_scope,
                abilities[learner] + by_question[question[item]],
                conjunctive,
                design,
                row,
                skills,
                item,
                counts[item],
                1.0,
                slopes,
            )
            product *= p if answers[row] else 1 - p
            if product < 1e-80:
                loss, product = loss - np.log(product), 1.0
            factor = (p if curvature else p - answers[row]) / (1 - p)
            for scope in range(SKILL + counts[item]):
                at, own = (
                    (scope, slope)
                    if scope < SKILL
                    else (SKILL + skills[item, scope - SKILL], slopes[scope - SKILL])
                )
                first, second = own * design[row, scope, 0], own * design[row, scope, 1]
                if curvature:
                    own, first, second = own * own, first * first, second * second
                into_scope[at, 0] += factor * own * (scope >= SKILL)
                into_scope[at, 1] += factor * first
                into_scope[at, 2] += factor * second
            common = factor * slope * (slope if curvature else 1)
            into_question[question[item]] += common
            into_ability[learner] += common
    return loss - np.log(product)


@kernel
def _trace(
    by_scope: np.ndarray,
    by_question: np.ndarray,
    ability: np.ndarray,
    conjunctive: bool,
    design: np.ndarray,
    question: np.ndarray,
    skills: np.ndarray,
    counts: np.ndarray,
    items: np.ndarray,
    answers: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Keeps a normal belief about each learner's ability, updated as in a Kalman filter."""
    predictions, slopes = np.empty(len(items), np.float32), np.empty(skills.shape[1])
    for learner in range(len(ability)):
        for row in range(offsets[learner], offsets[learner + 1]):
            item, mean, variance = items[row], ability[learner, 0], ability[learner, 1]
            scale = 1 / np.sqrt(
                1 + np.pi * variance / 8
            )  # doubt about the ability flattens the curve
            p, slope = _factors(
                by_scope,
                mean + by_question[question[item]],
                conjunctive,
                design,
                row,
                skills,
                item,
                counts[item],
                scale,
                slopes,
            )
            predictions[row] = p
            if len(answers):
                ability[learner, 0] += variance * scale * slope * (answers[row] - p) / (1 - p)
                ability[learner, 1] /= 1 + variance * (scale * slope) ** 2 * p / (1 - p)
    return predictions
