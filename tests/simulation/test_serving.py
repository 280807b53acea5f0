import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ktsim
from ktsim import KtsimError
from ktsim.simulation.classroom import SIT_OUT, Choice

IDS = ["learner-1", "learner-2", "learner-3"]


@pytest.fixture(scope="module")
def pretest(log):
    return log.groupby("learner").head(8)[:24]


@pytest.fixture(params=["hybrid", "bkt_f", "latent"])
def model(request, fitted):
    return fitted(request.param)


@pytest.mark.parametrize("count", [3, 600])
def test_many_candidates_equal_one_at_a_time(model, count):
    learners, rng = model.start(count), np.random.default_rng(0)
    learners.answer(rng.choice(model.questions, count))
    own = rng.choice(model.questions, (count, 7))
    assert_allclose(learners.score(own).T, [learners.p_correct(q) for q in own.T], atol=1e-6)
    shared = learners.score(model.questions)
    assert_allclose(shared["angles-2"], learners.p_correct("angles-2"), atol=1e-6)
    skills = ["chance", "adding"]
    pd.testing.assert_frame_equal(learners.mastery(skills), learners.mastery()[skills], atol=1e-6)


def test_only_those_named_move_on(model, pretest):
    some, everyone = model.start(pretest), model.start(pretest)
    before = some.p_correct("adding-1")
    some.observe("adding-2", [0, 1], who=[IDS[2], IDS[0]])
    everyone.observe("adding-2", [1, 0, 0])
    expected = np.where([1, 0, 1], everyone.p_correct("adding-1"), before)
    assert_allclose(some.p_correct("adding-1"), expected, atol=1e-6)
    everyone = some.fork()
    everyone.observe("adding-3", some.answer("adding-3", who=IDS[1]), who=IDS[1])
    assert_allclose(some.score(model.questions), everyone.score(model.questions), atol=1e-6)


def test_learners_who_sit_out_and_come_back(model):
    rng, together = np.random.default_rng(0), model.start(9)
    apart = together.fork()
    for _ in range(12):
        items, answers = rng.integers(1, 20, 9, np.int32), rng.integers(2, size=9, dtype=np.int8)
        asked = rng.random(9) < 0.5
        together._room.step(Choice(np.where(asked, items, np.int32(SIT_OUT)), answers=answers))
        for at in np.flatnonzero(asked):
            apart.observe(model.questions[items[at] - 1], answers[at], who=at)
    assert_allclose(together._room.mastery(), apart.mastery(), atol=1e-5)
    together._room.settle()
    assert_allclose(together.score(model.questions), apart.score(model.questions), atol=1e-5)


def test_adding_removing_and_bytes(model, pretest):
    learners = model.start(pretest)
    before = learners.mastery()
    gone = model.restore(learners.remove(IDS[0]).to_bytes())
    learners.add(model.start(["new"]))
    learners.add(gone)
    assert list(learners.ids) == [*IDS[1:], "new", IDS[0]]
    assert_allclose(learners.mastery(who=IDS), before, atol=1e-6)
    assert_allclose(learners.mastery(who="new"), model.start().mastery(), atol=1e-6)


def test_a_series_or_dict_goes_by_its_labels(model, pretest):
    def after(answers):
        learners = model.start(pretest)
        learners.observe(pd.Series("adding-1", IDS[::-1]), answers)
        return learners.p_correct("adding-2")

    by_label = pd.Series([0, 0, 1], IDS[::-1])
    for answers in (by_label, by_label.to_dict(), pd.Series([1, 0, 0], [7, 8, 30])):
        assert_array_equal(after(answers), after([1, 0, 0]))
    numbered = model.start(3)
    numbered.observe("adding-1", pd.Series([0, 0, 1], [2, 1, 0]))
    assert numbered.p_correct("adding-1").argmax() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learners, _: learners.answer("adding-1", who="eve"), "No learner 'eve'"),
        (lambda learners, _: learners.answer("adding-1", who=IDS[:1] * 2), "only once"),
        (lambda learners, _: learners.mastery(["latin"]), "No skill 'latin'"),
        (lambda learners, _: learners.score([["adding-1"]] * 2), "each of the 3"),
        (lambda learners, _: learners.add(learners), "already"),
        (lambda learners, other: learners.add(other.start()), "another model"),
        (lambda learners, other: other.restore(learners.to_bytes()), "another model"),
        (lambda learners, other: other.restore(learners.to_bytes()[:99]), "damaged"),
        (lambda learners, _: learners.remove(IDS), "needs a learner"),
        (
            lambda learners, _: learners.observe("adding-1", pd.Series(1, [*IDS[:2], "eve"])),
            "no single answer for the learner 'learner-3'",
        ),
    ],
)
def test_bad_calls(fitted, pretest, call, message):
    with pytest.raises(KtsimError, match=message):
        call(fitted("bkt_f").start(pretest), fitted("bkt"))


def test_a_tilde_is_the_home_folder(fitted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    fitted("bkt_f").save("~/model.ckpt")
    model = ktsim.load("~/model.ckpt")
    model.start(2).save("~/class.pt")
    assert len(model.restore("~/class.pt")) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
