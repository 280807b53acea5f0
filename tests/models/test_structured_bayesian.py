"""iBKT and the DBN, on data that has their structure."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import ktsim
from tests.helpers import table_of
from tests.models.test_bkt import log_likelihood

NAMES = np.array(list("abcdef"))
CHAIN = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)]


def individual_log(seed, learners=1500):
    rng = np.random.default_rng(seed)
    known = rng.random((learners, 6)) < expit(logit(0.35) + 1.5 * rng.normal(size=(learners, 1)))
    learn = expit(logit(0.15) + rng.normal(size=learners))
    skills, answers = np.tile(np.arange(6), 8), []
    for skill in skills:
        answers.append(rng.random(learners) < np.where(known[:, skill], 0.9, 0.2))
        known[:, skill] |= rng.random(learners) < learn
    return table_of(np.transpose(answers), NAMES[skills])


def chain_log(seed, learners=3000):
    rng, known = np.random.default_rng(seed), np.zeros((learners, 6), bool)
    ready = lambda skill: known[:, skill - 1] if skill else np.ones(learners, bool)  # noqa: E731
    for skill in range(6):
        known[:, skill] = rng.random(learners) < np.where(ready(skill), 0.75, 0.1)
    skills, answers = np.tile(np.arange(6).repeat(2), 3), []
    for skill in skills:
        answers.append(rng.random(learners) < np.where(known[:, skill], 0.9, 0.2))
        known[:, skill] |= rng.random(learners) < np.where(ready(skill), 0.2, 0.03)
    return table_of(np.transpose(answers), NAMES[skills])


def write_graph(folder, edges):
    path = folder / "graph.csv"
    pd.DataFrame([NAMES[list(edge)] for edge in edges], columns=["Prerequisite", "Skill"]).to_csv(
        path, index=False
    )
    return path


def test_ibkt_recovers_its_parameters_and_beats_bkt():
    model, test = ktsim.fit(individual_log(0), "ibkt"), individual_log(1, 400)
    tables = model.parameters()
    assert_allclose(tables["learners"]["standard_deviation"], [1.5, 1.0], atol=0.2)
    assert_allclose(
        tables["skills"][["prior", "learn", "guess", "slip"]].mean(),
        [0.35, 0.15, 0.2, 0.1],
        atol=0.02,
    )
    assert (
        log_likelihood(model, test)
        > log_likelihood(ktsim.fit(individual_log(0), "bkt"), test) + 100
    )


def test_dbn_recovers_its_parameters_and_beats_bkt(tmp_path):
    model = ktsim.fit(chain_log(0), "dbn", prerequisites=write_graph(tmp_path, CHAIN))
    test = chain_log(1, 400)
    fitted = model.parameters()["skills"].drop(columns="skill")[1:].mean()
    assert_allclose(fitted, [0.1, 0.75, 0.03, 0.2, 0.2, 0.1], atol=0.04)
    assert log_likelihood(model, test) > log_likelihood(ktsim.fit(chain_log(0), "bkt"), test) + 100
    influence = model.influence()
    assert influence.loc["a", "b"] > influence.loc["a", "c"] > 0.05
    assert influence.loc["c", "b"] > 0.05


def test_dbn_finds_the_graph():
    found = ktsim.fit(chain_log(0), "dbn").parameters()["prerequisites"]
    assert sorted(found.to_numpy().tolist()) == NAMES[np.array(CHAIN)].tolist()


def exact_predictions(edges, parameters, skills, answers):
    """Filter the joint distribution over all 2^4 states."""
    prior_unready, prior_ready, learn_unready, learn_ready, guess, slip = parameters
    states = np.array(list(itertools.product((0, 1), repeat=4)))
    ready = np.transpose(
        [states[:, [a for a, b in edges if b == skill]].all(1) for skill in range(4)]
    )
    prior = np.where(ready, prior_ready, prior_unready)
    belief, predictions = np.where(states, prior, 1 - prior).prod(1), []
    for skill, answer in zip(skills, answers, strict=True):
        right = np.where(states[:, skill], 1 - slip, guess)
        predictions.append(belief @ right)
        belief = belief * (right if answer else 1 - right)
        belief /= belief.sum()
        learning = (
            belief * (1 - states[:, skill]) * np.where(ready[:, skill], learn_ready, learn_unready)
        )
        belief -= learning
        np.add.at(belief, np.arange(16) | 8 >> skill, learning)
    return predictions


TREE = [(0, 1), (0, 2), (2, 3)]
TWO_PARENTS = [(0, 2), (1, 2), (2, 3)]
DIAMOND = [(0, 1), (0, 2), (1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("edges", "learn_unready", "mean_error", "worst_error"),
    [
        (TREE, 0.2, 1e-6, 1e-6),  # exact: no loop, and learning does not depend on readiness
        (TWO_PARENTS, 0.2, 1e-6, 1e-6),
        (DIAMOND, 0.2, 0.005, 0.05),
        (TREE, 0.05, 0.025, 0.25),
        (DIAMOND, 0.05, 0.025, 0.25),
    ],
)
def test_dbn_against_exact_enumeration(tmp_path, edges, learn_unready, mean_error, worst_error):
    rng, parameters = np.random.default_rng(0), (0.1, 0.6, learn_unready, 0.2, 0.2, 0.1)
    skills, answers = rng.integers(4, size=(40, 16)), rng.random((40, 16)) < 0.55
    log = table_of(answers, NAMES[skills])
    model = ktsim.fit(log, "dbn", prerequisites=write_graph(tmp_path, edges), rounds=1)
    model.tracer.by_skill.numpy()[:] = parameters
    exact = np.ravel(
        [exact_predictions(edges, parameters, *row) for row in zip(skills, answers, strict=True)]
    )
    errors = abs(model.predict(log) - exact)
    assert errors.mean() < mean_error
    assert errors.max() < worst_error


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,b\nb,c\nc,a", "form a cycle, b -> c -> a -> b"),
        ("a,a", "cycle"),
        ("a,b\nb,z", "line 3: the log has no skill 'z'"),
    ],
)
def test_bad_graphs_are_refused(tmp_path, rows, message):
    (tmp_path / "graph.csv").write_text(f"prerequisite,skill\n{rows}\n")
    with pytest.raises(ktsim.KtsimError, match=message):
        ktsim.fit(chain_log(0, 20), "dbn", prerequisites=tmp_path / "graph.csv")
