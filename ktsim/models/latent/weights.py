"""The parameters, what they make of each question, and their priors. All are in probits."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ktsim.data.clock import DAY
from ktsim.data.sequences import Bank
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.base import on_device
from ktsim.models.latent.belief import TIMESCALES
from ktsim.models.latent.departures import COARSE, FINE, Departures, Part
from ktsim.models.latent.newcomers import LEAST_CHANCE, with_difficulty
from ktsim.models.latent.practice import SUDDEN_SPEED, Curves, rise
from ktsim.models.latent.units import Units
from ktsim.models.layers import MOST_VECTORS

FIRST_GRASPS = 0.15  # of the sudden weight
FEW = 5  # practices
# Attempts that earn a question parameters of its own. With fewer than the second, its loadings on
# the drifting traits would serve only to memorise who answered it.
FEWEST_ATTEMPTS, FEWEST_FOR_DRIFTING = 3, 50


# All but eases and loadings are logarithms.
SKILL_PARTS = {
    "ease": Part(0.6, FINE),
    "ability": Part(0.25),
    "loadings": Part(0.15, FINE),
    "own": Part(0.3),
    "floors": Part(0.5),
    "gain": Part(0.4),
    "speed": Part(0.7, COARSE),
    "fading": Part(0.4),
}
QUESTION_PARTS = {
    "ability": Part(0.2, information=0.05),
    "loadings": Part(0.2, FINE, information=0.05),
    "scale": Part(0.4, information=0.08),
}
FIRST_OWN = (0.12, 0.08)  # the loadings on a skill's own traits, and on a question's
# A grasp always has much to add, so that it is the sudden weight which says whether any come.
LEAST_LIFT, FIRST_LIFT, MOST_GRASPED = 1.0, 1.8, 0.4
# Lifetimes, in answers. A shorter trait would be mere noise, by which a fit could dodge its priors.
SHORTEST_TRAIT, SHORTEST_GRASP = 1, 5
SHARED_LOADING_SPREAD = 0.3
# A learning weight costs this much, times the root of the number of answers: so it stays at 0
# unless the data lifts it by about a standard error. What could pass for an effect on other
# skills costs more.
COSTS = {
    "sudden": 0.1,
    "lasting": 0.1,
    "prepared": 0.1,
    "spaced": 0.1,
    "fading": 0.1,
    "fleeting": 0.4,
    "head start": 0.4,
    "warm-up": 0.4,
}


class Weights(nn.Module):
    """An ease is stored as at the practice that its question is usually met after, and on the scale
    of the whole class, so that learning and loadings can move without dragging it along."""

    skill_curves: Tensor  # [skills + 1, curves] that usual practice
    question_curves: Tensor  # [questions + 1, curves] less that of the question's skills
    ease_doubt: Tensor  # [questions + 1] the variance left in each ease; row 0 has the prior's
    has_ease: Tensor  # [questions + 1]
    skill_attempts: Tensor
    costs: Tensor

    def __init__(self, vocabulary: Vocabulary, curves: Curves, traits: int, pace: float) -> None:
        super().__init__()
        self.attempts, self.curves, self.pace = np.maximum(vocabulary.attempts, 1), curves, pace
        skills, questions, size = len(vocabulary.skills) + 1, len(self.attempts), len(curves.kinds)
        self.common = min(int((self.attempts >= FEWEST_ATTEMPTS).sum()), MOST_VECTORS)
        drifting = traits - 1
        self.skills = Departures(
            skills, SKILL_PARTS, loadings=drifting, own=2 * TIMESCALES, floors=2
        )
        self.questions = Departures(self.common + 1, QUESTION_PARTS, loadings=drifting)
        self.question_ease = nn.Parameter(torch.zeros(questions))

        self.ease = nn.Parameter(torch.zeros(1))
        self.log_ability = nn.Parameter(torch.tensor([math.log(0.45)]))
        self.loadings = nn.Parameter(torch.ones(drifting) / max(1, drifting) ** 0.5)
        self.log_own = nn.Parameter(torch.tensor(FIRST_OWN).log().repeat(TIMESCALES))
        self.floors = nn.Parameter(torch.tensor([-3.5, -4.5]) / COARSE)  # guess and slip
        self.learning = nn.Parameter(torch.zeros(size))
        self.at_first = nn.Parameter(torch.zeros(1))
        self.log_lift = nn.Parameter(torch.tensor([math.log(FIRST_LIFT - LEAST_LIFT)]))

        self.fleeting_span = DAY if vocabulary.clock else 100.0
        longest = 100 * DAY if vocabulary.clock else 1000.0
        general = np.geomspace(2 * pace, longest, drifting)
        own = np.geomspace(10 * longest, 10 * pace, TIMESCALES)[:, None].repeat(2, 1)
        self.log_lifetimes = nn.Parameter(torch.tensor(np.log(general) / COARSE).float())
        self.own_log_lifetimes = nn.Parameter(torch.tensor(np.log(own) / COARSE).float())
        self.grasp_log_lifetime = nn.Parameter(torch.tensor([math.log(longest) / COARSE]))

        self.register_buffer("skill_curves", torch.zeros(skills, size))
        self.register_buffer("question_curves", torch.zeros(questions, size))
        self.register_buffer("ease_doubt", torch.zeros(questions))
        self.register_buffer("has_ease", torch.zeros(questions))
        self.register_buffer("skill_attempts", torch.ones(skills))
        costs = torch.tensor([COSTS[kind] for kind in curves.kinds])
        self.register_buffer("costs", costs, persistent=False)

    def pooled_learning(self) -> Tensor:
        """[curves] Never below 0, and able to reach it; there the gradient still gets through."""
        weights = FINE * self.learning
        return weights.detach().clamp(min=0) + (weights - weights.detach())

    def grasped_at_first(self) -> Tensor:
        return MOST_GRASPED * (COARSE * self.at_first).sigmoid()

    def lift(self) -> Tensor:
        return LEAST_LIFT + self.log_lift.exp()

    def drift(self, width: int, units: Units) -> dict[str, Tensor]:
        """How fast traits and grasps return to their priors. Ability never does."""
        general, own = (
            self._rate(logs, SHORTEST_TRAIT)
            for logs in (self.log_lifetimes, self.own_log_lifetimes)
        )
        return {
            "rates": nn.functional.pad(general, (1, 0)),
            "own_rates": _by_unit(own, width, units.has_questions).T,
            "at_first": self.grasped_at_first(),
            "grasp_rate": self.grasp_rate(),
        }

    def grasp_rate(self) -> Tensor:
        return self._rate(self.grasp_log_lifetime, SHORTEST_GRASP)

    def _rate(self, log_lifetimes: Tensor, shortest: int) -> Tensor:
        return ((COARSE * log_lifetimes).exp() + shortest * self.pace).reciprocal()

    def describe(self, bank: Bank, units: Units, of_units: dict[str, Tensor]) -> dict[str, Tensor]:
        """In training, also what each answer to an item owes to the priors."""
        shares = of_units["shares"]
        skills, question, skill_weights, used = (
            on_device(array, shares.device)
            for array in (bank.skills, bank.question, bank.skill_weights, self.curves.used(units))
        )
        skill_rows = self.skills(skills)
        common = question * (question <= self.common)
        question_row = self.questions(common)
        of_skill = self.skills.parts((skill_rows * skill_weights[..., None]).sum(1))
        of_question = self.questions.parts(question_row)

        is_known = on_device(self.attempts[bank.question] >= FEWEST_FOR_DRIFTING, shares.device)[
            :, None
        ]
        ability = (self.log_ability + of_skill["ability"] + of_question["ability"]).exp()
        drifting = FINE * self.loadings + of_skill["loadings"] + of_question["loadings"] * is_known
        own = (self.log_own + of_skill["own"]).exp().unflatten(1, (TIMESCALES, 2))
        own = _by_unit(own, shares.shape[1], units.has_questions) * shares[:, None]
        scale = of_question["scale"].exp()
        loadings = torch.cat([ability, drifting, own.mT.flatten(1)], 1) * scale
        speeds = self.skills.parts(skill_rows)["speed"][..., 0]
        speeds = torch.cat([of_skill["speed"]] * units.has_questions + [speeds], 1).exp()
        at_first, lift = self.grasped_at_first(), self.lift() * scale
        grasped = at_first * of_units["grasp_shares"].sum(1, keepdim=True)
        squares = torch.cat([loadings.square(), lift.square() * grasped * (1 - grasped)], 1)
        deviation = (1 + squares.sum(1)).sqrt()
        ease = (FINE * self.ease + of_skill["ease"][:, 0]) * deviation - (lift * grasped)[:, 0]

        floors = LEAST_CHANCE + 0.45 * (COARSE * self.floors + of_skill["floors"]).sigmoid()
        own_ease = FINE * self.question_ease[question] * self.has_ease[question] * deviation
        own_curves = self.question_curves[question][:, used]
        skill_curves = (self.skill_curves[skills] * skill_weights[..., None]).sum(1)[:, used]
        fades, by_skill = (
            on_device(flags, shares.device)[used]
            for flags in (self.curves.fades, self.curves.kinds != "warm-up")
        )
        table = {
            "ease": ease + own_ease,
            "noise": 1 + self.ease_doubt[question],
            "guess": floors[:, 0],
            "span": 1 - floors.sum(1),
            "loadings": loadings,
            "speeds": speeds,
            "lift": lift[:, 0],
            # So that at first, grasps add as much as the sudden curve with a weight of 1.
            "grasp_speeds": SUDDEN_SPEED * speeds / (lift * (1 - at_first)),
            "gain": ((of_skill["gain"] + of_skill["fading"] * fades) * by_skill).exp(),
            "usual": skill_curves + own_curves,
        }
        if not np.isnan(bank.difficulty).all():
            wrong = on_device(bank.difficulty.astype(np.float32), shares.device)
            table |= with_difficulty(table, grasped[:, 0], wrong)
        if self.training:
            attempts = on_device(self.attempts[bank.question].astype(np.float32), shares.device)
            learnt = (own_curves * table["gain"] * self.pooled_learning()[used]).sum(1)
            table["ease_prior"] = 0.5 * (own_ease - learnt).square() / self.ease_doubt[0] / attempts
            of_skills = self.skills.prior(skills, skill_rows, self.skill_attempts[skills])
            table["prior"] = self.questions.prior(common, question_row, attempts)
            table["prior"] = table["prior"] + (of_skills * skill_weights).sum(1)
        return table

    def efficacy(self, gap: float) -> Tensor:
        """What grasps add in a few practices this far apart, as a share of the sudden curve. It is
        less where they soon fade, or have little left to add."""
        weight = self.pooled_learning()[0].clamp(min=0.01)
        room = self.lift() * (1 - self.grasped_at_first())
        rate = SUDDEN_SPEED * weight / room + self.grasp_rate() * gap
        return SUDDEN_SPEED / rate * (-FEW * rate).expm1() / math.expm1(-FEW * SUDDEN_SPEED)

    def raise_eases(self, by: float) -> None:
        """For after the fit. Gradients that stop at each chunk hardly feel the level of the eases,
        as the filter makes up for it: if it strays, learners just seem able, or weak, on average.
        A simulation, with no real answers to go by, would be off by as much."""
        self.ease.add_(by / FINE)

    def pooled_prior(self) -> Tensor:
        """What each answer owes to the priors of the parameters that all questions share."""
        answers = float(self.attempts.sum())
        loadings = 0.5 * (FINE * self.loadings / SHARED_LOADING_SPREAD).square().sum()
        # A weight that is held at 0 must not sink so far that it could not come back.
        sunk = 0.005 * self.learning.clamp(max=0).square().sum()
        learning = self.pooled_learning()
        # Grasps cost more if they soon fade, or are so few that they could be mere outliers.
        fleeting = learning[0] * rise(self.fleeting_span * self.grasp_rate()[0])
        doubtful = fleeting + FIRST_GRASPS * rise(learning[0] / FIRST_GRASPS)
        cost = self.costs @ learning + (COSTS["fleeting"] - COSTS["sudden"]) * doubtful
        return cost / answers**0.5 + loadings / answers + sunk


def _by_unit(values: Tensor, units: int, has_questions: bool) -> Tensor:
    """From [..., a skill's and a question's] to [..., units]."""
    of_skills = values[..., :1].expand(*values.shape[:-1], units - has_questions)
    return torch.cat([values[..., 1:], of_skills], -1) if has_questions else of_skills
