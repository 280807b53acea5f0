import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import ktsim
from tests.helpers import table_of

EASE, GROWTH = np.array([-1.0, 0.0, 0.6]), np.array([0.25, 0.05, 0.12])
SKILL_SETS = [[0], [1], [2], [0, 1], [1, 2]]
LABELS = np.array(["a", "b", "c", "a~~b", "b~~c"])


def generate(p_correct, learners=3000, spread=0.0):
    """`p_correct` gets abilities, counts of right and wrong answers, and a mask of the skills."""
    rng = np.random.default_rng(0)
    asked, ability = rng.integers(5, size=(24, learners)), spread * rng.normal(size=learners)
    masks = np.array([[skill in skills for skill in range(3)] for skills in SKILL_SETS])
    rights, wrongs, answers = np.zeros((learners, 3)), np.zeros((learners, 3)), []
    for mask in masks[asked]:
        answers.append(rng.random(learners) < p_correct(ability, rights, wrongs, mask))
        rights += mask * answers[-1][:, None]
        wrongs += mask * ~answers[-1][:, None]
    return table_of(np.transpose(answers), asked.T, LABELS[asked.T])


def test_irt_recovers_difficulties_and_tracks_ability():
    rng = np.random.default_rng(0)
    difficulty, ability = np.linspace(-1.5, 1.5, 40), 1.2 * rng.normal(size=(2000, 1))
    log = table_of(rng.random((2000, 40)) < expit(ability - difficulty), np.arange(40))
    model = ktsim.fit(log, "irt")
    tables = model.parameters()
    fitted = tables["questions"].set_index("question")["difficulty"][np.arange(40).astype(str)]
    assert abs(fitted - difficulty).mean() < 0.06
    assert tables["shared"]["value"][0] == pytest.approx(1.2, abs=0.15)
    assert np.corrcoef(model.start(log).p_correct(20), expit(ability[:, 0]))[0, 1] > 0.92


@pytest.mark.parametrize("name", ["afm", "cfm"])
def test_factor_models_recover_ease_and_growth(name):
    def p_correct(ability, rights, wrongs, mask):
        terms = EASE + GROWTH * (rights + wrongs)
        if name == "afm":
            return expit(ability + (terms * mask).sum(1))
        return np.where(mask, expit(ability[:, None] + terms), 1).prod(1)

    skills = ktsim.fit(generate(p_correct, spread=0.7), name).parameters()["skills"]
    assert_allclose(skills["ease"], EASE, atol=0.1)
    assert_allclose(skills["per_attempt"], GROWTH, atol=0.02)


def test_pfa_recovers_its_weights():
    log = generate(
        lambda _, rights, wrongs, mask: expit(
            ((EASE + GROWTH * rights - 0.1 * wrongs) * mask).sum(1)
        )
    )
    skills = ktsim.fit(log, "pfa", log_counts=False).parameters()["skills"]
    assert_allclose(skills["ease"], EASE, atol=0.1)
    assert_allclose(
        skills[["per_right", "per_wrong"]], np.column_stack([GROWTH, [-0.1] * 3]), atol=0.03
    )


def test_best_lr_agrees_with_scikit_learn_on_features_counted_by_pandas(log):
    log = log[~log["skill"].str.contains("~~")].reset_index(drop=True)
    log = pd.concat(log.assign(learner=log["learner"] + suffix) for suffix in "xyzuvw").reset_index(
        drop=True
    )

    def counts(*keys):
        groups = log.groupby(["learner", *keys])["correct"]
        rights = groups.cumsum() - log["correct"]
        return np.log1p(np.column_stack([rights, groups.cumcount() - rights]))

    skills = pd.get_dummies(log["skill"]).to_numpy()
    by_skill = (skills[:, :, None] * counts("skill")[:, None]).reshape(len(log), -1)
    features = np.hstack(
        [pd.get_dummies(log["question"]), skills, by_skill, counts("question"), counts()]
    )
    expected = (
        LogisticRegression(max_iter=1000)
        .fit(features, log["correct"])
        .predict_proba(features)[:, 1]
    )
    p = ktsim.fit(log, "best_lr", split={"validation": 0}, penalty=1.0).predict(log)
    assert abs(p - expected).mean() < 0.005
