"""Time reaches the models that have a clock, and an answer's own duration does not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ktsim
from ktsim import KtsimError
from ktsim.contract import check_fitted, example_log
from ktsim.data.clock import DAY, HOUR
from ktsim.evaluation.metrics import auc
from tests.helpers import encode, table_of

TIMED = ["hybrid", "das3h"]
START = pd.Timestamp("2026-03-02 09:00")
BRIEF = {"trainer": {"max_epochs": 3}, "closed_loop": {"budget": 0}}


def with_gaps(table, gaps):
    return table.assign(time=START + pd.to_timedelta(gaps.cumsum(1).ravel(), "s"))


@pytest.fixture(scope="module")
def forgetful():
    """Right nine times in ten within a sitting, and three in ten after a break of days."""
    rng = np.random.default_rng(0)
    gaps = rng.choice([20, 3 * DAY], (150, 30), p=[0.7, 0.3])
    return with_gaps(table_of(rng.random(gaps.shape) < np.where(gaps > 20, 0.3, 0.9), "a"), gaps)


@pytest.fixture(scope="module", params=TIMED)
def model(request, forgetful):
    return ktsim.fit(forgetful, request.param, **BRIEF)


@pytest.fixture(scope="module")
def pretest(forgetful):
    return forgetful.groupby("learner").head(8)[:24]


@pytest.mark.parametrize("name", TIMED)
def test_the_contract_with_a_clock(name):
    log = example_log(clock=True)
    model = ktsim.fit(log, name, trainer={"max_epochs": 1}, closed_loop={"budget": 0})
    assert model.tracer.uses_clock
    check_fitted(model, log)


def test_waiting_has_its_effect(model, pretest):
    learners = model.start(pretest)
    assert learners.p_correct("a").min() > 0.7
    learners.wait(["3 days", "0s", pd.Timedelta(hours=72)])
    assert (learners.p_correct("a") < 0.6).tolist() == [True, False, True]


def test_every_way_to_wait_agrees(model, pretest):
    learners = model.start(pretest)
    learners.wait("1 day")
    learners.wait(np.timedelta64(2, "D"))
    expected = learners.p_correct("a")
    later = pretest.groupby("learner").tail(1).assign(time=lambda t: t.time + pd.Timedelta("3D"))
    for questions in (pd.DataFrame({"question": ["a"], "wait": "3 days"}), later):
        assert_allclose(model.simulate(pretest, questions)["p_correct"], expected, atol=1e-5)
    assert_allclose(model.predict(pd.concat([pretest, later]))[-3:], expected, atol=1e-5)


def test_one_timed_list_is_a_different_wait_for_each(model, pretest):
    questions = pd.DataFrame({"question": ["a"], "time": pretest["time"].max()})
    is_last = pretest.groupby("learner")["time"].max() == pretest["time"].max()
    assert ((model.simulate(pretest, questions)["p_correct"] > 0.7) == is_last).all()
    with pytest.raises(KtsimError, match="before the end of their pre-test"):
        model.simulate(pretest, questions.assign(time=START))
    with pytest.raises(KtsimError, match="the pre-test has none"):
        model.simulate(pretest.drop(columns="time"), questions)


def test_a_list_without_times_follows_at_the_usual_pace(forgetful):
    gaps = np.random.default_rng(1).choice([20, DAY], (150, 30), p=[0.3, 0.7])
    daily = with_gaps(forgetful, gaps)
    model = ktsim.fit(daily, "das3h")
    plain, spelt_out = (
        model.simulate(daily[:8], questions)["p_correct"]
        for questions in (["a"] * 3, pd.DataFrame({"question": ["a"] * 3, "wait": "1 day"}))
    )
    assert_allclose(plain, spelt_out)


@pytest.mark.parametrize("duration", [3, "3", "soon", "-1 day", None])
def test_bad_waits(model, duration):
    with pytest.raises(KtsimError, match="3 days"):
        model.start().wait(duration)


def test_waiting_without_a_clock_is_an_error(forgetful, fitted):
    for model in (ktsim.fit(forgetful, "bkt_f"), fitted("das3h")):
        with pytest.raises(KtsimError, match="has no clock"):
            model.simulate(1, pd.DataFrame({"question": model.questions[:1], "wait": "1h"}))


@pytest.mark.parametrize("name", TIMED)
@pytest.mark.parametrize(("right", "wrong"), [(10, 90), (300, 1200)])
def test_an_answers_duration_does_not_give_it_away(name, right, wrong):
    rng = np.random.default_rng(0)
    coins = rng.random((240, 30)) < 0.6
    gaps = np.where(coins, right, wrong) * rng.lognormal(0, 0.5, coins.shape)
    gaps += DAY * (rng.random(coins.shape) < 0.1)
    log = with_gaps(table_of(coins, rng.integers(5, size=coins.shape)), gaps)
    p = ktsim.fit(log[:3600], name, **BRIEF).predict(log[3600:])
    assert auc(p, coins.ravel()[3600:]) == pytest.approx(0.5, abs=0.03)


def test_das3hs_windows_by_hand(forgetful):
    model = ktsim.fit(forgetful, "das3h")
    gaps = np.array([[0, HOUR + 20, DAY + 20]])
    design = model.tracer.design(
        encode(model, with_gaps(table_of(np.array([[1, 0, 1]]), "a"), gaps))
    )
    ages, spans = np.array([HOUR + DAY + 40, DAY + 20]), np.array([np.inf, 1 / 24, 1, 7, 30]) * DAY
    assert_allclose(design[2, 2], np.log1p(np.exp(-ages / spans[:, None])).ravel(), atol=1e-6)


def test_without_a_clock_das3h_is_best_lr(fitted, log):
    assert_allclose(fitted("das3h").predict(log), fitted("best_lr").predict(log))
