"""Are generated logs like real ones? Can boosted trees tell them apart, and can a model learn from
them what it would from the real log?"""

import argparse

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import ktsim
from benchmarks.common import prepare, show, twins
from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import spell_skills
from ktsim.evaluation.metrics import auc
from ktsim.simulation.classroom import Asker, draw_cutoffs
from ktsim.simulation.loop import follow
from ktsim.training.fit import train

COLUMNS = ["learner", "question", "correct", "skill"]


def summaries(log: pd.DataFrame, question_means: pd.Series) -> pd.DataFrame:
    """A row for each learner: how long, how well, on what, and in what pattern."""
    log = log[COLUMNS].astype({"learner": "str", "question": "str", "skill": "str"})
    before = log.groupby("learner").shift()
    moves = log["skill"] != before["skill"]
    run, streak = moves.cumsum(), (log["correct"] != before["correct"]).cumsum()
    place = log.groupby("learner").cumcount() / log.groupby("learner")["correct"].transform("size")
    ease = log["question"].map(question_means).fillna(question_means.mean())
    streaks = log.groupby(streak).cumcount() + 1
    rows = pd.DataFrame(
        {
            "rate": log["correct"],
            "early_rate": log["correct"].where(place < 0.5),
            "late_rate": log["correct"].where(place >= 0.5),
            "rate_on_arrival": log["correct"].where(moves),
            "rate_on_leaving": log["correct"].where(moves.shift(-1, fill_value=True)),
            "rate_after_wrong": log["correct"].where(before["correct"] == 0),
            "rate_after_right": log["correct"].where(before["correct"] == 1),
            "ease": ease,
            "surprise": log["correct"] - ease,
            "moves": moves,
            "retries": log["question"] == before["question"],
            "returns": moves & log.duplicated(["learner", "skill"]),
            "run": log.groupby(run).cumcount() + 1,
            "right_streak": streaks * log["correct"],
            "wrong_streak": streaks * (1 - log["correct"]),
        }
    ).groupby(log["learner"])
    learners = log.groupby("learner")
    return pd.concat(
        [
            learners.size().rename("answers"),
            learners[["question", "skill"]].nunique(),
            rows.mean(),
            rows[["run", "right_streak", "wrong_streak"]].max().add_prefix("longest_"),
            rows["ease"].std().rename("ease_spread"),
        ],
        axis="columns",
    ).astype(float)


def separability(first: pd.DataFrame, second: pd.DataFrame) -> float:
    labels = np.repeat([0, 1], [len(first), len(second)])
    trees, folds = (
        HistGradientBoostingClassifier(random_state=0),
        StratifiedKFold(5, shuffle=True, random_state=0),
    )
    rows = pd.concat([first, second]).to_numpy()
    return float(cross_val_score(trees, rows, labels, cv=folds, scoring="roc_auc").mean())


@torch.inference_mode()
def replayed(model: ktsim.Simulator, *parts: Sequences) -> pd.DataFrame:
    """The real learners' questions, with answers drawn independently from the model."""
    rng, tables = np.random.default_rng(0), []
    for part in parts:
        state, bank = model.tracer.start(len(part), rng), part.bank
        cutoffs = draw_cutoffs("sampled", rng, len(part.items))
        table = {
            "learner": part.learners[part.owners],
            "question": model.questions[bank.question[part.items] - 1],
            "correct": follow(Asker(model.tracer, bank), state, part, cutoffs).correct,
            "skill": np.take(spell_skills(bank.skills, model.skills), part.items),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def measure(dataset: str, name: str, times: int, replay: bool) -> dict[str, object]:
    split, settings = prepare(dataset, name)
    settings["closed_loop"]["budget"] = 0
    model, real = ktsim.Simulator(train(split, settings).checkpoint), split.test[COLUMNS]
    means, fitted = model.vocabulary.question_means[1:], (split.train, split.validation)
    logs = {"generated": model.generate(times * sum(map(len, fitted)), seed=0)}
    if replay:
        logs["replayed"] = replayed(model, *fitted)

    of_real, of_generated = (
        summaries(log, pd.Series(means, model.questions)) for log in (real, logs["generated"])
    )
    of_generated = of_generated.sample(len(of_real), random_state=0)
    shuffled = of_real.sample(frac=1, random_state=0)
    row: dict[str, object] = {
        "dataset": dataset,
        "trees, real against generated": separability(of_real, of_generated),
        "real against real": separability(shuffled[::2], shuffled[1::2]),
    }

    encoded = model.vocabulary.encode(real)
    repeats_one = twins(encoded.sequences, *fitted)
    is_new = ~real["learner"].isin(encoded.learners[repeats_one]).to_numpy()
    row["twins"] = (
        f"{repeats_one.sum()} of {len(repeats_one):,}, {1 - is_new.mean():.0%} of answers"
    )
    asked = model.questions.get_indexer(real["question"]) + 1
    predictions = {
        "question mean": model.vocabulary.question_means[asked],
        "real": model.predict(real),
    }
    for kind, log in logs.items():
        predictions[kind] = ktsim.fit(log, name, closed_loop={"budget": 0}).predict(real)
    correct = real["correct"].to_numpy()
    for kind, p in predictions.items():
        row[kind], row[f"{kind}, no twins"] = auc(p, correct), auc(p[is_new], correct[is_new])
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["assistments15", "assistments09"])
    parser.add_argument("--model", default="latent")
    parser.add_argument("--times", type=int, default=1, help="generated learners for each real one")
    parser.add_argument("--replay", action="store_true", help="also fit to the real schedule")
    given = parser.parse_args()
    rows = [measure(dataset, given.model, given.times, given.replay) for dataset in given.datasets]
    show(pd.DataFrame(rows).set_index("dataset").T.reset_index(names="AUC").to_dict("records"))
