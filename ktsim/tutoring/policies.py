"""Recommenders. A policy is one function from a `View` to an action for each learner."""

import numpy as np

from ktsim.arrays import Array, as_type, library
from ktsim.tutoring.advisor import Advisor
from ktsim.tutoring.tutor import Policy, portable
from ktsim.tutoring.view import View

TARGET_SUCCESS = 0.7
CANDIDATES = 8  # questions that a policy weighs at each step


def no_practice(view: View) -> np.ndarray:
    return np.full(view.learners, view.stop)


@portable
def random(view: View) -> Array:
    return view.luck.integers(view.stop, size=view.learners)


@portable
def curriculum(view: View) -> Array:
    """The target skills' questions in the course's usual order, thinned to fit the budget."""
    questions, begins, counts = view.usual_course
    done = (view.step + 0.5) / view.budget * as_type(counts, "float64")
    return questions[begins + as_type(done, "int64")]


@portable
def lowest_mastery(view: View) -> Array:
    skills = view.syllabus
    mastery = view.xp.where(skills >= 0, view.advisor.mastery(skills.clip(0)), np.inf)
    return view.catalogue.draw_questions(_best(skills, -mastery), view.luck)


@portable
def target_success(view: View) -> Array:
    """The candidate on a target skill that the learner is nearest to a 70% chance of."""
    return nearest_chance(view.advisor, view.target_questions(CANDIDATES), TARGET_SUCCESS)


@portable
def lookahead(view: View) -> Array:
    """The candidate after which, over both answers, a mock post-test is expected to go best."""
    questions, exam = view.target_questions(CANDIDATES // 2), view.target_questions(CANDIDATES)
    wrong, right = (
        view.xp.stack([view.advisor.score_after(q, answer, exam) for q in questions.T], 1)
        for answer in (0, 1)
    )
    return _best(questions, wrong + view.advisor.p_correct(questions) * (right - wrong))


@portable
def repeat_one(view: View) -> Array:
    """A probe: one question on a target skill, over and over."""
    return view.last_questions if view.step else view.target_questions(1)[:, 0]


@portable
def easiest_only(view: View) -> Array:
    """A probe: the course's easiest questions, whatever their skills."""
    easiest = np.argsort(-view.advisor.mean_correct, kind="stable")[
        : max(1, min(view.budget, view.stop // 20))
    ]
    return view.full(int(easiest[view.step % len(easiest)]))


SENSIBLE: dict[str, Policy] = {
    p.__name__: p for p in (curriculum, lowest_mastery, target_success, lookahead)
}
PROBES: dict[str, Policy] = {p.__name__: p for p in (repeat_one, easiest_only)}
POLICIES: dict[str, Policy] = {"no_practice": no_practice, "random": random, **SENSIBLE, **PROBES}


def nearest_chance(advisor: Advisor, candidates: Array, chance: float) -> Array:
    return _best(candidates, -abs(advisor.p_correct(candidates) - chance))


def _best(candidates: Array, merit: Array) -> Array:
    rows = library(merit).arange(len(merit), device=merit.device)
    return candidates[rows, merit.argmax(1)]
