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

READ_AND_FIT = """
import sys, time, ktsim
ktsim.fit("data/examples/answers.csv", "bkt_f")  # so that imports do not flatter the ratio
began = time.perf_counter()
ktsim.fit(ktsim.read_log(sys.argv[1]), "bkt_f")
print(time.perf_counter() - began)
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


@job
def scale() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            run_python(
                "-c", READ_AND_FIT, write(course_log(learners, 100), Path(folder) / "log.csv")
            )
            for learners in (20_000, 200_000)
        ]
    small, large = (float(printed) for _, _, printed in runs)
    yield Row(
        "read and fit BKT+F, 20 million answers",
        f"{large:.1f} s",
        f"2 million: {small:.2f} s",
        f"{times(large / small)} its time",
        runs[1][1],
    )


@job
def large_bank() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = write(course_log(12_000, 100, 400, 206_000), Path(folder) / "log.csv")
        for name in ("hybrid", "dkt_plus", "bkt_f", "best_lr", "sakt"):
            seconds, gigabytes, questions = run_python("-c", FIT_AND_SIMULATE, path, name)
            yield Row(
                f"{name}, {int(questions):,} questions: an epoch, then 400,000 responses",
                f"{seconds:.0f} s",
                GB=gigabytes,
            )
