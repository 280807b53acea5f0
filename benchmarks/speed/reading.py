"""Large logs and large banks."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import ktsim
from benchmarks.common import race, run_python
from benchmarks.speed.jobs import Row, course_log, job, times

READ_FIT_AND_SIMULATE = """
import sys, time, ktsim
def work(path):
    began = time.perf_counter()
    log = ktsim.read_log(path)
    model = ktsim.fit(log, sys.argv[2])
    model.simulate(log.groupby("learner").head(20), model.questions[:100])
    return time.perf_counter() - began
work("data/examples/answers.csv")  # so that imports do not flatter the ratio
print(work(sys.argv[1]))
"""
FIT_AND_SIMULATE = """
import sys, ktsim
log = ktsim.read_log(sys.argv[1])
model = ktsim.fit(log, sys.argv[2], trainer={"max_epochs": 1})
model.simulate(log.groupby("learner").head(20)[:40_000], model.questions[-40:], samples=5)
print(len(model.questions))
"""


def write(log: pd.DataFrame, path: Path) -> Path:
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(log, preserve_index=False), path, options)
    return path


def _logs() -> Iterator[tuple[str, pd.DataFrame]]:
    log = course_log(20_000, 100)
    yield "text ids", log
    ids = ("learner", "question", "skill")
    yield "numbers as ids", log.assign(**{name: log[name].cat.codes for name in ids})
    seconds = np.random.default_rng(0).integers(1_700_000_000, 1_710_000_000, len(log))
    log = log.assign(time=seconds).sort_values(["learner", "time"])
    yield "Unix times", log
    dated = log.assign(time=pd.to_datetime(log["time"], unit="s"))
    yield "ISO dates, sorted by time", dated.sort_values("time")
    yield "day-first dates", dated.assign(time=dated["time"].dt.strftime("%d/%m/%Y %H:%M:%S"))
    yield "ISO dates, rows shuffled", dated.sample(frac=1, random_state=0)


@job
def read_log() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for what, table in _logs():
            path = write(table, Path(folder) / "log.csv")
            ours, theirs = race(9, partial(ktsim.read_log, path), partial(pd.read_csv, path))
            yield Row(
                f"read_log, 2 million rows, {what}",
                f"{ours:.2f} s",
                f"pandas.read_csv: {theirs:.2f} s",
                f"{times(ours / theirs)} its time",
            )


def _at_size(model: str, learners: int) -> tuple[float, float]:
    """Seconds and gigabytes, with 100 answers a learner in the log and as many simulated."""
    with tempfile.TemporaryDirectory() as folder:
        path = write(course_log(learners, 100), Path(folder) / "log.csv")
        _, gigabytes, printed = run_python("-c", READ_FIT_AND_SIMULATE, path, model)
    return float(printed), gigabytes


def _scale(model: str) -> Row:
    (small, less), (large, more) = (_at_size(model, learners) for learners in (20_000, 200_000))
    return Row(
        f"read, fit and simulate, {model}, 20 million answers",
        f"{large:.1f} s",
        f"2 million: {small:.1f} s, {less:.2f} GB",
        f"{times(large / small)} its time",
        more,
    )


@job
def scale() -> Iterator[Row]:
    yield _scale("bkt_f")


@job
def latent_scale() -> Iterator[Row]:
    yield _scale("latent")


@job
def large_bank() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = write(course_log(12_000, 100, 400, 206_000), Path(folder) / "log.csv")
        for name in ("latent", "hybrid", "dkt_plus", "bkt_f", "best_lr", "sakt"):
            seconds, gigabytes, questions = run_python("-c", FIT_AND_SIMULATE, path, name)
            yield Row(
                f"{name}, {int(questions):,} questions: an epoch, then 400,000 responses",
                f"{seconds:.0f} s",
                GB=gigabytes,
            )
