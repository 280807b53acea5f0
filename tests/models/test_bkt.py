import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ktsim
from ktsim.models.bayesian import hmm
from ktsim.models.bayesian.runs import grow
from tests.helpers import bkt_with, table_of

BAYESIAN = ["bkt", "bkt_f", "ibkt", "dbn"]
NAMES = list(hmm.PARAMETERS)


def generate(rng, learners, steps, prior, learn, forget, guess, slip):
    known, answers = rng.random(learners) < prior, []
    for _ in range(steps):
        answers.append(rng.random(learners) < np.where(known, 1 - slip, guess))
        known = rng.random(learners) < np.where(known, 1 - forget, learn)
    return np.transpose(answers)


def paths(answers, prior, learn, forget, guess, slip):
    """Every hidden path, one state longer than the answers, with its joint probability."""
    for path in itertools.product((0, 1), repeat=len(answers) + 1):
        p = prior if path[0] else 1 - prior
        for known, after, right in zip(path, path[1:], answers, strict=False):
            p *= [[1 - guess, guess], [slip, 1 - slip]][known][right]
            p *= [[1 - learn, learn], [forget, 1 - forget]][known][after]
        yield path, p


def log_likelihood(model, log):
    p = model.predict(log)
    return np.log(np.where(log["correct"], p, 1 - p)).sum()


def test_worked_example():
    learner = bkt_with(prior=0.3, learn=0.1, forget=0, guess=0.2, slip=0.1).start()
    assert learner.p_correct("a") == pytest.approx(0.41)
    learner.observe("a", 1)
    assert learner.mastery().iloc[0, 0] == pytest.approx(0.6927, abs=5e-5)


rates = st.floats(0.02, 0.45)
runs = st.lists(st.integers(0, 1), min_size=1, max_size=5)


@given(st.tuples(*[rates] * 5), st.lists(runs, min_size=1, max_size=4))
def test_expected_counts_equal_enumeration(parameters, sequences):
    expected = np.zeros((2, 5))
    for answers in sequences:
        weighted = list(paths(answers, *parameters))
        total = sum(p for _, p in weighted)
        for path, p in weighted:
            expected[:, hmm.PRIOR] += np.array([path[0], 1]) * p / total
            for known, right in zip(path, answers, strict=False):
                expected[:, hmm.SLIP if known else hmm.GUESS] += (
                    np.array([right != known, 1]) * p / total
                )
            for known, after in itertools.pairwise(path[:-1]):
                expected[:, hmm.FORGET if known else hmm.LEARN] += (
                    np.array([after != known, 1]) * p / total
                )

    is_first = np.concatenate([np.arange(len(answers)) == 0 for answers in sequences])
    tree = grow(is_first, np.concatenate(sequences).astype(np.int8), np.empty(0))
    lanes, known = np.array(parameters)[:, None], np.empty((len(tree.parent), 1))
    hmm.filter_tree(tree, lanes, known)
    counts = hmm.expected_counts(
        tree, tree.stops[:, None], lanes, known, np.zeros((len(known), 1, 2))
    )
    assert_allclose(counts[..., 0], expected, atol=1e-9)


def test_filter_equals_enumeration():
    parameters, answers = (0.35, 0.2, 0.07, 0.25, 0.12), [1, 0, 0, 1, 1, 0]
    likelihood = sum(p for _, p in paths(answers, *parameters))
    assert log_likelihood(
        bkt_with(*parameters), table_of(np.array([answers]), "a")
    ) == pytest.approx(np.log(likelihood))


@pytest.mark.parametrize(("name", "forget"), [("bkt_f", 0.08), ("bkt", 0)])
def test_parameters_are_recovered(name, forget):
    rng = np.random.default_rng(0)
    truth = {"a": (0.2, 0.25, forget, 0.15, 0.1), "b": (0.6, 0.08, forget / 2, 0.3, 0.05)}
    log = pd.concat(
        table_of(generate(rng, 4000, 12, *values), skill) for skill, values in truth.items()
    )
    table = ktsim.fit(log, name).parameters()["skills"].set_index("skill")
    assert_allclose(table.loc[list(truth), NAMES], list(truth.values()), atol=0.025)


def test_a_rare_skill_is_shrunk_toward_the_pool():
    common = table_of(
        generate(np.random.default_rng(0), 500, 12, 0.3, 0.2, 0.02, 0.2, 0.1), "common"
    )
    log = pd.concat([common, table_of(np.ones((3, 1)), "rare")])
    table = ktsim.fit(log, "bkt_f").parameters()["skills"].set_index("skill")
    assert_allclose(table.loc["rare"], table.loc["common"], atol=0.35)
    assert table.loc["rare", "guess"] < 0.6


@pytest.mark.parametrize("name", BAYESIAN)
@pytest.mark.parametrize("pattern", [[1] * 6 + [0] * 6, [0] * 12, [1] * 12, [0, 1] * 6])
def test_a_right_answer_is_never_worse_news_than_a_wrong_one(name, pattern):
    model = ktsim.fit(table_of(np.tile(pattern, (4, 1)), "a"), name, shrinkage=0.0)
    values = model.parameters()["skills"].drop(
        columns=["skill", *(["forget"] if name in ("bkt", "ibkt") else [])]
    )
    assert ((values > 0) & (values < 1)).all(axis=None)
    assert (values["guess"] + values["slip"] < 1).all()
    learner = model.start()
    for answer in pattern:
        right, wrong = learner.fork(), learner.fork()
        right.observe("a", 1)
        wrong.observe("a", 0)
        assert right.mastery().iloc[0, 0] >= wrong.mastery().iloc[0, 0] - 1e-12
        learner.observe("a", answer)


def doubts_of(model):
    return model.parameters()["doubtful_skills"].groupby("skill")["doubt"].agg(set).to_dict()


@pytest.mark.parametrize("name", BAYESIAN)
def test_skills_with_one_outcome_or_at_a_bound_are_named(name, caplog, tmp_path):
    sound = generate(np.random.default_rng(0), 400, 8, 0.3, 0.2, 0.1, 0.2, 0.1)
    answers = {"sound": sound, "never": np.zeros((5, 3)), "always": np.ones((5, 3))}
    answers["falling"] = np.tile([1] * 4 + [0] * 4, (400, 1))
    log = pd.concat(table_of(given, skill) for skill, given in answers.items())
    ktsim.fit(log, name).save(tmp_path / "model.ckpt")
    doubts = doubts_of(ktsim.load(tmp_path / "model.ckpt"))
    assert "every answer is wrong" in doubts["never"]
    assert "every answer is right" in doubts["always"]
    assert any(doubt.endswith((" at 0", " at 1")) for doubt in doubts["falling"])
    assert "sound" not in doubts
    (warning,) = [
        r.message for r in caplog.records if r.levelname == "WARNING" and "doubt" in r.msg
    ]
    assert all(repr(skill) in warning for skill in doubts)


@pytest.mark.parametrize("name", BAYESIAN)
def test_guess_and_slip_take_caps(name):
    rng = np.random.default_rng(0)
    truth = {"loose": (0.3, 0.2, 0, 0.45, 0.25), "tight": (0.3, 0.2, 0, 0.15, 0.05)}
    log = pd.concat(table_of(generate(rng, 800, 10, *p), skill) for skill, p in truth.items())
    model = ktsim.fit(log, name, max_guess=0.3, max_slip=0.1)
    table = model.parameters()["skills"].set_index("skill")[["guess", "slip"]]
    assert_allclose(table.loc["loose"], [0.3, 0.1])
    assert_allclose(table.loc["tight"], [0.15, 0.05], atol=0.03)
    assert doubts_of(model)["loose"] >= {"guess is at 0.3", "slip is at 0.1"}
    with pytest.raises(ktsim.KtsimError, match="max_slip=10"):
        ktsim.fit(log, name, max_slip=10)


def test_a_capped_fit_is_the_best_under_its_caps():
    log = table_of(generate(np.random.default_rng(0), 300, 8, 0.3, 0.2, 0, 0.45, 0.25), "a")
    split = {"validation": 0.001}
    capped = ktsim.fit(log, "bkt", max_guess=0.3, max_slip=0.1, shrinkage=0.0, split=split)
    best, rates = log_likelihood(capped, log), capped.tracer.by_skill.numpy()
    for at, change in itertools.product((hmm.PRIOR, hmm.LEARN), (-0.02, 0.02)):
        rates[:, at] += change
        assert log_likelihood(capped, log) < best
        rates[:, at] -= change


def test_native_fit_agrees_with_pybkt():
    log = table_of(
        generate(np.random.default_rng(1), 150, 10, 0.25, 0.25, 0.05, 0.15, 0.1), "C++ (a)"
    )
    native, wrapped = (
        ktsim.fit(log, "bkt_f", fitter=fitter, starts=2) for fitter in ("native", "pybkt")
    )
    assert_allclose(
        native.parameters()["skills"][NAMES], wrapped.parameters()["skills"][NAMES], atol=0.02
    )
    assert log_likelihood(native, log) == pytest.approx(log_likelihood(wrapped, log), rel=1e-3)


def test_a_pybkt_model_is_taken_over():
    log = table_of(
        generate(np.random.default_rng(2), 30, 8, 0.3, 0.2, 0.05, 0.2, 0.1), "q1", "adding"
    )
    theirs = log.rename(columns={"learner": "user_id", "skill": "skill_name"}).reset_index(
        names="order_id"
    )
    peer = ktsim.import_pybkt().Model(seed=0, num_fits=1, parallel=False)
    peer.fit(data=theirs.copy(), forgets=True)
    expected = peer.predict(data=theirs.copy()).sort_values("order_id")["correct_predictions"]
    assert_allclose(ktsim.from_pybkt(peer, log).predict(log), expected, atol=1e-4)
    assert list(ktsim.from_pybkt(peer).questions) == ["adding"]
    with pytest.raises(ktsim.KtsimError, match="no skill 'other'"):
        ktsim.from_pybkt(peer, log.assign(skill="other"))
