"""In the default model, practice has the effect that it has on the demo course's true learners."""

import numpy as np
import pytest

import ktsim
from benchmarks import practice
from ktsim.tutoring.truth import true_learners


@pytest.fixture(scope="module")
def course():
    training, held_out = practice.demo_logs()
    return ktsim.fit(training, closed_loop={"budget": 0}), held_out


def test_gains_follow_the_true_ones_across_skills_and_amounts(course):
    simulated, true = (
        practice.gains_by_skill(learners, course[1]) for learners in (course[0], true_learners())
    )
    assert simulated.corrwith(true).min() > 0.6  # across skills, at each amount
    assert simulated.corrwith(true, axis="columns").min() > 0.9  # across amounts, for each skill
    assert np.polyfit(true.to_numpy().ravel(), simulated.to_numpy().ravel(), 1)[0] == pytest.approx(
        1, abs=0.2
    )


def test_drilling_an_easy_question_raises_no_unrelated_skill(course):
    assert max(practice.spillovers(*course)) < 0.005
