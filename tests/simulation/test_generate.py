import pickle

import numpy as np
import pandas as pd
import pytest

import ktsim
from ktsim import KtsimError
from ktsim.data.clock import DAY
from ktsim.habits.lotteries import WHOLE, Lotteries, Lottery
from ktsim.habits.luck import EvenLuck
from ktsim.habits.sets import find_sets
from ktsim.habits.tutor import Next
from tests.helpers import ROOT, table_of


def mastery_log(learners=400):
    """Skills a, b and c in turn, each until two right in a row, on a new day. 30% stop at a."""
    rng, rows = np.random.default_rng(0), []
    for learner in range(learners):
        for day, skill in enumerate("a" if rng.random() < 0.3 else "abc"):
            answers = []
            while answers[-2:] != [1, 1]:
                answers.append(int(rng.random() < 0.6))
                question, time = f"{skill}{rng.integers(4)}", 2 * DAY * day + 30 * len(answers)
                rows.append((learner, question, answers[-1], skill, pd.Timedelta(seconds=time)))
    return pd.DataFrame(rows, columns=["learner", "question", "correct", "skill", "time"])


@pytest.fixture(scope="module")
def model():
    return ktsim.fit(mastery_log(), "das3h")


def test_the_logs_own_rule_comes_back(model):
    log = model.generate(1000, seed=1).astype({"skill": "str"})
    runs = log.groupby(["learner", "skill"], observed=True)["correct"].agg(
        lambda answers: "".join(map(str, answers))
    )
    assert runs.str.fullmatch(r"(1?0)*11").mean() > 0.95
    paths = log.groupby("learner")["skill"].agg(lambda skills: "".join(skills.unique()))
    assert paths.value_counts(normalize=True)[["a", "abc"]].tolist() == pytest.approx(
        [0.3, 0.7], abs=0.06
    )
    gaps = log.groupby("learner")["time"].diff().dt.total_seconds()
    moves_on = log["skill"] != log["skill"].shift()
    assert gaps[moves_on].median() == pytest.approx(2 * DAY, rel=0.01)
    assert gaps[~moves_on].median() == 30


def test_no_real_learners_path_comes_back():
    rng = np.random.default_rng(0)
    paths = np.array([rng.permutation(200)[:12] for _ in range(30)])
    model = ktsim.fit(table_of(rng.random(paths.shape) < 0.5, paths, "s"), "pfa")
    generated = model.generate(300)["question"].astype(int).to_numpy()

    def triples(questions):
        return set(zip(questions, questions[1:], questions[2:], strict=False))

    assert len(triples(generated) & triples(paths.ravel())) <= 2


def test_the_command_the_checkpoint_and_a_pickle_agree(model, command):
    model.save("model.ckpt")
    command("simulate", "checkpoint=model.ckpt", "generate=20", "seed=3", "output=new.csv")
    expected = ktsim.read_log(pickle.loads(pickle.dumps(model)).generate(20, seed=3))
    pd.testing.assert_frame_equal(ktsim.read_log("new.csv"), expected, check_dtype=False)
    assert expected.attrs["clock"] and not expected.equals(ktsim.read_log(model.generate(20)))
    with pytest.raises(SystemExit, match="from nothing"):
        command("simulate", "checkpoint=model.ckpt", "generate=20", "samples=2")


def test_a_model_of_format_1_has_no_tutor():
    with pytest.raises(KtsimError, match="Fit it anew"):
        ktsim.load(ROOT / "tests/checkpoints/v1/bkt_f.ckpt").generate(1)


def test_a_lottery_gives_each_value_its_share():
    rng = np.random.default_rng(0)
    rows, weights = rng.choice([0, 1, 3], 60), rng.exponential(size=60) ** 3
    lotteries = Lotteries.of(Lottery(rows, np.arange(60), weights, 5))
    chance, value, alias = lotteries.tickets.T
    worth = 1 / np.diff(lotteries.offsets)[np.sort(rows)]
    shares = np.bincount(value, worth * chance / WHOLE, 60)
    shares += np.bincount(alias, worth * (1 - chance / WHOLE), 60)
    np.testing.assert_allclose(shares, weights / np.bincount(rows, weights)[rows], atol=1e-6)


def test_even_luck_is_fair_to_each_learner_and_leaves_a_question_no_noise():
    rng, questions = np.random.default_rng(0), np.arange(4000, dtype=np.int32)
    luck, chances = EvenLuck(np.full(4000, 0.6), rng), np.float32([0.9, 0.2, 0.5, 0.95, 0.4, 0.7])

    def meet(p, is_first):
        asked = Next(questions, np.full(4000, is_first), None)
        right = p > luck.cutoffs(asked)
        luck.note(asked, np.full(4000, p))
        return right

    first = np.array([meet(p, True) for p in chances])
    np.testing.assert_allclose(first.mean(1), chances, atol=0.025)
    assert abs(first.sum(0) - chances.sum()).max() < 1
    again = meet(np.float32(0.5), False)
    assert abs(np.corrcoef(again, first[-1])[0, 1]) < 0.05


def test_a_seed_gives_one_log_on_any_number_of_threads(model, monkeypatch):
    monkeypatch.setattr("ktsim.simulation.generating.LARGE_CLASS", 100)
    logs = []
    for threads in (1, 3):
        monkeypatch.setattr(type(model.tracer), "blocks_at_once", threads)
        logs.append(model.generate(300))
    pd.testing.assert_frame_equal(*logs)
    lengths = logs[0].groupby("learner", sort=False).size().to_numpy()
    assert len(lengths) == 300 and not np.array_equal(lengths[:100], lengths[100:200])


def test_problem_sets_are_found_and_one_learners_own_is_not():
    rng, topic_of = np.random.default_rng(0), np.append(0, np.ones(30, int))
    work = [first + rng.permutation(10)[:7] for first in (1, 11) * 20]
    work += [np.arange(21, 26), np.arange(26, 31)]
    owners = np.arange(len(work)).repeat([len(questions) for questions in work])
    sets = find_sets(topic_of, np.concatenate(work), owners)
    assert sets.tolist() == [0] + [1] * 10 + [2] * 10 + [3] * 10
