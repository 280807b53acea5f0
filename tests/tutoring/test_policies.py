from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ktsim
from ktsim.data.demo import Course
from ktsim.evaluation.metrics import score
from ktsim.tutoring.comparison import compare
from ktsim.tutoring.environment import TutoringVectorEnv
from ktsim.tutoring.policies import POLICIES, SENSIBLE
from ktsim.tutoring.ppo import train_ppo
from ktsim.tutoring.truth import true_learners
from tests.helpers import QUICK, metrics_in


@pytest.fixture(scope="module")
def demo():
    log = ktsim.read_log(Course.generate().log())
    return log[:48_000], log[48_000:]


@pytest.fixture(scope="module")
def simulators(demo):
    return {"afm": ktsim.fit(demo[0], "afm"), "truth": true_learners()}


def test_the_true_learners_are_those_of_the_log(simulators, demo):
    log, truth = demo[1], simulators["truth"]
    env = TutoringVectorEnv(checkpoint=truth, log=log)
    following = log[(log.groupby("learner").cumcount() % 60 == 20)]
    items = truth.questions.get_indexer(following["question"]).astype(np.int32) + 1
    p = truth.tracer.predict(env.cohort.state, env._ask(items)).numpy()
    assert (
        score(p, following["correct"].to_numpy())["auc"]
        > score(
            simulators["afm"].predict(log)[following.index - 48_000],
            following["correct"].to_numpy(),
        )["auc"]
    )


def test_the_table_on_the_truth(simulators, demo):
    result = compare(simulators, demo[1], demo[0], episodes=200)
    truth = result.policies.query("simulator == 'truth'").set_index("policy")
    assert truth.loc["no_practice", ["gain", "low", "high"]].tolist() == [0, 0, 0]
    assert (
        truth.loc[list(SENSIBLE), "low"].min()
        > truth.loc[["random", "repeat_one", "easiest_only"], "high"].max()
    )
    assert [bool(truth.loc[name, "flag"]) for name in ("random", "repeat_one", "no_practice")] == [
        True,
        True,
        False,
    ]
    assert result.simulators["flag"].tolist() == ["", ""]
    assert result.simulators["rank_agreement"].min() > 0.7


def test_a_simulator_in_which_practice_harms_is_flagged(demo):
    model = ktsim.fit(demo[0], "afm")
    model.tracer.by_scope[:, 1] *= -1
    flag = compare({"harmful": model}, demo[1], demo[0], episodes=100).simulators["flag"][0]
    assert "practice lowers scores" in flag and "the probe repeat_one beats" in flag


def test_ppo_trained_in_a_simulator_teaches_the_true_learners(simulators, demo):
    agent = train_ppo(
        TutoringVectorEnv(128, checkpoint=simulators["afm"], log=demo[0], actions="skill"),
        steps=100_000,
    )
    table = compare(
        simulators, demo[1], demo[0], {"ppo": agent, "random": POLICIES["random"]}, episodes=200
    ).policies
    truth = table.query("simulator == 'truth'").set_index("policy")
    assert truth.loc["ppo", "low"] > truth.loc["random", "high"]


def test_the_commands(command):
    command("train", "model=afm", "task=next_step", *QUICK, "hydra.run.dir=run")
    ppo = "ppo", "checkpoint=run/model.ckpt", "num_envs=8", "logger=csv", "hydra.run.dir=agent"
    assert "Policy:" in command(*ppo, "ppo.steps=600")
    assert "finished already" in command(*ppo, "ppo.steps=600")
    with pytest.raises(SystemExit, match="another run"):
        command(*ppo, "ppo.steps=700")
    with pytest.raises(SystemExit, match=r"evaluation\.samples"):
        command("simulate", "checkpoint=run/model.ckpt", "samples=100")
    Path("mine.py").write_text("def idle(view):\n    return [view.stop] * view.learners\n")
    extra = ["+policies.extra.ppo=agent/policy.pt", "+policies.extra.idle=mine.py:idle"]
    command(
        "simulate",
        "checkpoint=[run/model.ckpt]",
        "policies=standard",
        "policies.episodes=16",
        *extra,
        "logger=csv",
        "hydra.run.dir=table",
    )
    table, metrics = pd.read_csv("table/policies.csv"), metrics_in("table")
    assert list(table["policy"].unique()) == [*POLICIES, "ppo", "idle"]
    assert metrics["policy/idle/truth/gain"] == 0 < metrics["policy/curriculum/truth/gain"]
    assert f"{metrics['policy/curriculum/afm/gain']:+.3f}" in Path("table/report.html").read_text()
