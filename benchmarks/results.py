"""Every model's test scores and speed, with default settings: the tables of docs/results.md."""

import argparse

import pandas as pd

from benchmarks.common import prepare, show, timed, twins
from ktsim.config import options
from ktsim.evaluation.metrics import auc
from ktsim.evaluation.protocol import Windows, predict_next, read_tasks, run_windows
from ktsim.evaluation.testing import Evaluation
from ktsim.simulation.simulator import Simulator
from ktsim.training.fit import train
from ktsim.tutoring.comparison import compare
from ktsim.tutoring.policies import no_practice

SCORES = {"next": "next/auc", "closed": "task./auc"}
REALISM = {
    "rate error": "rate_error",
    "score distance": "score_distance",
    "classifier": "classifier_auc",
}
COLUMNS = {"next": "test/next/auc", "closed": "test/task./sampled/auc"} | {
    column: f"test/task./sampled/{key}" for column, key in REALISM.items()
}
NO_TWINS = "next, without twins"
COLUMNS |= {"spread": "test/history/spread_ratio", NO_TWINS: NO_TWINS}
REFERENCES = {
    name.replace("_", " "): {column: f"baseline/{name}/{key}" for column, key in SCORES.items()}
    for name in ("question_mean", "order_so_far", "order_in_hindsight")
} | {"noise floor": {column: f"floor/task./{key}" for column, key in REALISM.items()}}


def measure(dataset: str, model: str, seed: int) -> dict[str, float]:
    split, settings = prepare(dataset, model, seed)
    fit_seconds, fitted = timed(lambda: train(split, settings))
    tracer, tasks = fitted.checkpoint.tracer, read_tasks(settings["task"])
    metrics = Evaluation(tasks, seed, **settings["evaluation"])(tracer, split.test).metrics
    test = tracer.vocabulary.encode(split.test).sequences
    if not (is_new := ~twins(test, split.train, split.validation)[test.owners]).all():
        metrics[NO_TWINS] = auc(predict_next(tracer, test)[is_new], test.answers[is_new])
    windows = Windows.cut(test, tasks["task2"], most=64)
    seconds, outcome = timed(lambda: run_windows(tracer, windows, "sampled", 48, seed))
    # A simulator's flag comes from probes of its own, whichever policies are listed.
    table = compare(
        Simulator(fitted.checkpoint), split.test, None, {"idle": no_practice}, seed=seed
    )
    flagged = bool(table.simulators["flag"].iloc[0])
    return metrics | {"fit": fit_seconds, "speed": outcome.answers.size / seconds, "flag": flagged}


def summarise(runs: pd.Series, columns: dict[str, str]) -> dict[str, float]:
    """A pattern that matches both tasks gives their mean."""
    return {column: runs.filter(regex=f"^{pattern}$").mean() for column, pattern in columns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["statics", "assistments15"])
    parser.add_argument("--models", nargs="+", default=options("model"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for dataset in arguments.datasets:
        rows = []
        for model in arguments.models:
            means = pd.DataFrame([measure(dataset, model, seed) for seed in arguments.seeds]).mean()
            speed = {
                "flagged": "yes" if means["flag"] else "no",
                "fit (s)": f"{means['fit']:.1f}",
                "1,000 answers/s": f"{means['speed'] / 1000:,.0f}",
            }
            rows.append({dataset: f"`{model}`"} | summarise(means, COLUMNS) | speed)
        show(
            rows
            + [{dataset: name} | summarise(means, columns) for name, columns in REFERENCES.items()],
            digits=4,
        )


if __name__ == "__main__":
    main()
