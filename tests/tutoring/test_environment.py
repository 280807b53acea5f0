import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

from ktsim import KtsimError
from tests.helpers import MODELS, bkt_with, table_of

NAME = "ktsim/Tutoring-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{}, {"actions": "skill", "reward": "normalised", "cost": 0.01}]
)
def test_gymnasiums_checker(fitted, log, tmp_path, options):
    fitted("hybrid").save(tmp_path / "model.ckpt")
    log.to_csv(tmp_path / "log.csv", index=False)
    env = gymnasium.make(
        NAME, checkpoint=tmp_path / "model.ckpt", log=tmp_path / "log.csv", **options
    )
    check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", MODELS)
def test_the_reward_is_the_gain_that_the_learners_api_gives(fitted, log, name, monkeypatch):
    model = fitted(name)
    monkeypatch.setattr(model.tracer, "worlds", 1)  # `Learners` go by the best guess
    env = gymnasium.make_vec(NAME, 3, checkpoint=model, log=log, budget=4, posttest=5, cost=0.01)
    observation, _ = env.reset(seed=0, options={"members": [0, 1, 2]})
    assert_array_equal(
        env.catalogue.questions[observation["questions"][0, :20]], log["question"][:20]
    )
    learners = model.start(log.groupby("learner").head(20)[:60])
    exam = model.questions.to_numpy()[env.cohort.posttest[:3].T - 1]
    idle = learners.fork()
    idle._room.wait(np.full(3, 4))  # as many answers as are given, since the log has no clock
    before, total = np.mean([idle.p_correct(questions) for questions in exam], axis=0), 0
    for step in range(4):
        actions = np.array([step, 50, 100 + step])
        observation, rewards, done, _, _ = env.step(actions)
        learners.observe(env.catalogue.questions[actions], observation["answers"][:, 20 + step])
        total += rewards
    assert done.all() and observation in env.observation_space
    assert_allclose(
        total,
        np.mean([learners.p_correct(questions) for questions in exam], axis=0) - before - 0.04,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("parameters", "expected"), [((0, 0.5, 0, 0.2, 0.1), 0.35 / 0.8), ((1, 0.5, 0, 0.2, 1e-9), 0)]
)
def test_normalised_gain_by_hand_and_after_a_perfect_pretest(parameters, expected):
    env = gymnasium.make(
        NAME, checkpoint=bkt_with(*parameters), pretest=0, budget=1, reward="normalised"
    )
    env.reset(seed=0)
    assert env.step(0)[1] == pytest.approx(expected, abs=1e-6)


def test_stopping_autoreset_and_independence(fitted, log):
    def play(first_action):
        env = gymnasium.make_vec(NAME, 2, checkpoint=fitted("dkt_plus"), log=log)
        env.reset(seed=1)
        return [env.step(np.array([first_action, 5])) for _ in range(2)]

    (_, rewards, done, _, _), (restarted, *_) = stopped = play(120)
    assert done.tolist() == [True, False] and rewards[0] == 0
    assert restarted["remaining"][:, 0].tolist() == [20, 18]
    assert_array_equal(stopped[1][0]["answers"][1], play(7)[1][0]["answers"][1])


def test_masks_and_invalid_actions(fitted):
    env = gymnasium.make(
        NAME,
        checkpoint=fitted("bkt_f"),
        target_skills=["volumes"],
        targets_only=True,
        repeats=False,
    ).unwrapped
    _, info = env.reset(seed=0)
    allowed = np.flatnonzero(info["action_mask"])
    assert {q.partition("-")[0] for q in env.catalogue.questions[allowed[:-1]]} == {
        "volumes"
    } and allowed[-1] == env.stop
    env.step(allowed[0])
    for action in (allowed[0], 0, -1, env.stop + 1, 1.5, "volumes-1"):
        with pytest.raises(KtsimError, match=r"is invalid|whole number"):
            env.step(action)
    assert env.step(allowed[1])[0]["remaining"] == 18


def test_counts_in_the_observation_follow_the_answers(fitted, log):
    env = gymnasium.make(NAME, checkpoint=fitted("bkt_f"), log=log, actions="skill").unwrapped
    env.reset(seed=0)
    for skill in range(12):
        observation = env.step(skill)[0]
    skills = (
        log.groupby("question")["skill"]
        .first()
        .str.get_dummies("~~")
        .loc[env.catalogue.questions[observation["questions"][:32]]]
    )
    assert_array_equal(observation["rights"], observation["answers"][:32] @ skills)
    assert_array_equal(observation["rights"] + observation["wrongs"], skills.sum())


def test_a_log_too_short_for_the_pretest(fitted):
    with pytest.raises(KtsimError, match="has 20 answers"):
        gymnasium.make(NAME, checkpoint=fitted("bkt_f"), log=table_of(np.ones((2, 5)), "adding-1"))


@pytest.mark.parametrize("setting", ["num_envs", "pretest", "posttest"])
def test_sizes_that_would_not_fit_are_refused(setting, fitted):
    with pytest.raises(KtsimError, match=setting):
        gymnasium.make_vec(NAME, checkpoint=fitted("bkt_f"), **{setting: 10**8})
