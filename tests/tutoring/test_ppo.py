import inspect
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from gymnasium.wrappers import vector as wrappers
from numpy.testing import assert_allclose, assert_array_equal

import ktsim
from ktsim import KtsimError
from ktsim.checkpoint import read_saved, write_saved
from ktsim.tutoring.catalogue import Catalogue
from ktsim.tutoring.comparison import compare
from ktsim.tutoring.environment import TutoringVectorEnv
from ktsim.tutoring.ppo import TrainedPolicy, train_ppo
from ktsim.tutoring.scorer import features
from ktsim.tutoring.topics import Topics
from tests.helpers import QUICK, ROOT, table_of
from tests.tutoring.toy import toy

NAME = "ktsim/Tutoring-v0"
SKILLS = 50


def course(*learn):
    """Many skills with a question each, of which only the first few can be learned."""
    names = [f"{skill:03}" for skill in range(SKILLS)]
    model = ktsim.fit(table_of(np.eye(10, SKILLS), names), "bkt_f")
    rates = model.tracer.by_skill.numpy()
    rates[:] = 0, 0, 0, 0.2, 0.1
    rates[1 : 1 + len(learn), 1] = learn
    return model


def envs_of(model, **options):
    options = {
        "pretest": 0,
        "budget": 1,
        "posttest": 4,
        "target_skills": ["000", "001", "002", "003"],
    } | options
    return gymnasium.make_vec(NAME, 64, checkpoint=model, **options)


def first_choices(policy, env):
    actions = policy.act(env.reset(seed=0)[0], env, np.random.default_rng(0))
    return np.bincount(actions, minlength=SKILLS + 1) / len(actions)


def test_it_finds_what_teaches_in_each_simulator_and_across_both():
    first, second = envs_of(course(0.5, 0, 0.4)), envs_of(course(0, 0.5, 0.4))
    assert first_choices(train_ppo(first, 3000), first)[0] > 0.8
    assert first_choices(train_ppo([first, second], 4000), first)[2] > 0.8
    assert first.dense is None


def test_it_learns_to_stop_when_questions_cost_more_than_they_teach():
    env = envs_of(course(0.1), cost=0.05)
    assert first_choices(train_ppo(env, 3000), env)[env.stop] > 0.8


def test_it_trains_on_what_the_wrappers_give():
    """With the reward turned round, it learns to keep off the one skill that teaches."""
    env, reports = envs_of(course(0.5), actions="skill"), []
    counted = wrappers.RecordEpisodeStatistics(wrappers.TransformReward(env, np.negative))
    wrapped = wrappers.NormalizeObservation(wrappers.FlattenObservation(counted))
    policy = train_ppo(wrapped, 640, on_update=reports.append)
    assert first_choices(policy, env)[0] < 0.05
    assert counted.episode_count == reports[-1]["ppo/steps"] / 2
    assert reports[0]["ppo/reward"] < min(0, reports[-1]["ppo/reward"])


def test_it_learns_to_wait_and_does_so_in_a_comparison(tmp_path):
    """What the toy learns halves each day, so a question is best asked just before the test."""
    options = {"budget": 1, "pretest": 0, "posttest": 1, "period": "2 days"}
    env = gymnasium.make_vec(NAME, 64, checkpoint=toy(), waits=["1 day"], **options)
    train_ppo(env, 3000).save(tmp_path / "policy.pt")
    result = compare(toy(), policies={"ppo": TrainedPolicy.load(tmp_path / "policy.pt")}, **options)
    assert result.policies["gain"][0] > 0.4  # .45 at best, and .2 after one wait


def test_a_seed_fixes_the_result_and_a_saved_policy_is_the_same(fitted, tmp_path):
    env = gymnasium.make_vec(NAME, 8, checkpoint=fitted("afm"), budget=3, posttest=2)
    first, again, other = (train_ppo(env, 64, seed=seed) for seed in (1, 1, 2))
    again.save(tmp_path / "policy.pt")
    weights = [
        torch.nn.utils.parameters_to_vector(policy.scorer.parameters())
        for policy in (first, TrainedPolicy.load(tmp_path / "policy.pt"), other)
    ]
    assert weights[0].equal(weights[1]) and not weights[0].equal(weights[2])
    write_saved(
        tmp_path / "bad.pt", "policy", read_saved(tmp_path / "policy.pt", "policy") | {"skills": []}
    )
    with pytest.raises(KtsimError, match="is damaged"):
        TrainedPolicy.load(tmp_path / "bad.pt")
    with pytest.raises(KtsimError, match="other skills"):
        toy().teach(first, 1)


def test_topics_are_the_sets_of_skills_that_questions_have(fitted, log):
    catalogue = Catalogue(fitted("afm").vocabulary)
    topics, labels = Topics(catalogue, "question"), log.groupby("question")["skill"].first()
    assert len(topics) == labels.nunique()
    options = np.arange(len(topics) + 1).repeat(100)
    actions = topics.actions(options, "question", np.random.default_rng(0))
    assert_array_equal(np.unique(actions), range(121))
    assert_array_equal(catalogue.question_skills[actions[:-100]], topics.skills[options[:-100]])


def test_recent_answers_by_hand():
    seen = {
        "questions": np.array([[-1, 0, -1, 1, 0, -1], [-1] * 6]),
        "answers": np.array([[-1, 1, 1, 0, 1, -1], [-1] * 6]),
        "remaining": np.ones((2, 1)),
    } | dict.fromkeys(["rights", "wrongs", "targets"], np.ones((2, 2), np.int16))
    recent = features(seen, Catalogue(toy().vocabulary), 1, 0)[:, -4:]
    assert_allclose(2 * recent, [[1 + 0.8**3, 0, 0, 0.8], [0] * 4], rtol=1e-6)


def test_what_it_cannot_train_in(monkeypatch):
    monkeypatch.setattr("ktsim.tutoring.ppo.MOST_RECORDS", 7)

    def make(**options):
        return gymnasium.make_vec(NAME, 2, checkpoint=toy(), pretest=0, **options)

    for env, message in (
        (gymnasium.make(NAME, checkpoint=toy()), "own vector environment"),
        (make(vectorization_mode="sync"), "own vector environment"),
        ([], "own vector environment"),
        (make(repeats=False), "Leave repeats true"),
        ([make(), make(budget=3)], "differ"),
        ([make(), make()], "8 is past the limit"),
    ):
        with pytest.raises(KtsimError, match=message):
            train_ppo(env)


def test_the_command(command):
    command("train", "model=afm", "task=next_step", *QUICK, "hydra.run.dir=run")
    Path("mine.py").write_text("def count(outcome):\n    return outcome.questions > 0\n")
    ppo = "ppo", "checkpoint=[run/model.ckpt]", "num_envs=8", "logger=csv", "hydra.run.dir=agent"
    ppo += "environment.reward=mine.py:count", "environment.budget=1", "environment.actions=skill"
    assert "Policy:" in command(*ppo, "ppo.steps=32")
    assert pd.read_csv("agent/history.csv").to_numpy().tolist() == [[16, 1], [32, 1]]
    assert len(ktsim.load("run/model.ckpt").teach(TrainedPolicy.load("agent/policy.pt"), 9)) > 9
    assert "finished already" in command(*ppo, "ppo.steps=32")
    with pytest.raises(SystemExit, match="another run"):
        command(*ppo, "ppo.steps=48")


def test_the_command_has_every_argument_with_its_default():
    settings = yaml.safe_load((ROOT / "conf/ppo.yaml").read_text())
    shared = yaml.safe_load((ROOT / "conf/environment/default.yaml").read_text())
    arguments = inspect.signature(TutoringVectorEnv).parameters
    assert {*shared, *settings["environment"], "num_envs", "checkpoint", "log", "render_mode"} == {
        *arguments
    }
    assert shared == {name: arguments[name].default for name in shared}
    ppo = inspect.signature(train_ppo).parameters
    assert settings["ppo"] == {name: ppo[name].default for name in settings["ppo"]}
