"""What `latent` finds in generated logs, whose truths are outside its own family."""

import numpy as np
import pytest

import ktsim
from ktsim.bench.courses import course

QUICK = {"traits": 2, "training": {"chunk": 12}, "trainer": {"max_epochs": 4}}


def fit_and_probe(truth, tutor, **settings):
    given = course(truth, tutor, seed=200, learners=200)
    model = ktsim.fit(given.log, "latent", closed_loop={"budget": 0}, **settings)
    found, true = (each.practice_effects(None, [10], samples=128) for each in (model, given.truth))
    return model, found, true["gain"].to_numpy()


def test_a_remedial_tutor_does_not_hide_the_gain():
    """It returns to weak skills, so that scores hardly rise with practice in its log."""
    _, found, true = fit_and_probe("gradual", "remedial", **QUICK)
    assert found["gain"].mean() == pytest.approx(true.mean(), abs=0.04)
    assert found["low"].min() > 0.02
    assert np.mean((found["low"] <= true) & (true <= found["high"])) >= 0.7


def test_a_course_where_nobody_learns_says_so():
    model, found, _ = fit_and_probe("none", "mastery")
    assert (model.tracer.weights.pooled_learning() == 0).float().mean() > 0.5
    assert found["gain"].abs().max() < 0.02
    assert found["low"].max() < 0.01 and found["high"].max() < 0.08


@pytest.mark.parametrize("trend", [0, 0.04, -0.04])
def test_a_fixed_order_leaves_the_gain_open_however_its_questions_are_arranged(trend):
    """Nobody learns here, but each skill's questions may get easier, or harder."""
    log = course("none", "fixed", seed=200, learners=200).log
    place = log.groupby(["learner", "skill"], observed=True).cumcount()
    right = np.random.default_rng(0).random(len(log)) < 0.5 + trend * (place - 4.5)
    settings = {"trainer": {"max_epochs": 3}, "closed_loop": {"budget": 0}}
    model = ktsim.fit(
        log.assign(correct=right), "latent", traits=2, training={"chunk": 12}, **settings
    )
    found = model.practice_effects(model.skills[:2], [10], samples=128)
    assert found["low"].max() < 0.005 and found["high"].min() > 0.15
