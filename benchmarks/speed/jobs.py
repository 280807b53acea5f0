"""The register of jobs, and the generated courses that they run on."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pandas as pd

import ktsim
from benchmarks.common import ROOT
from ktsim.data.demo import Course


@dataclass(frozen=True)
class Row:
    job: str
    ktsim: str
    against: str = ""
    ratio: str = ""
    GB: float | None = None  # by default the peak of the job's process, its peer included


Job = Callable[[], Iterator[Row]]
JOBS: dict[str, Job] = {}


def job(function: Job) -> Job:
    JOBS[function.__name__] = function
    return function


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 3 else 2}f}x"


def rate(count: float, seconds: float) -> str:
    return f"{float(f'{count / seconds:.3g}'):,.0f}/s"


def use_peers() -> bool:
    """KTSIM_PEERS names a folder that holds a compiled pyBKT."""
    if folder := os.environ.get("KTSIM_PEERS"):
        sys.path.insert(0, folder)
    return bool(folder)


def course_log(
    learners: int, answers: int, skills: int = 60, questions: int = 1500
) -> pd.DataFrame:
    return Course.generate(7, skills, questions).log(7, learners, answers)


def briefly_fitted(log: pd.DataFrame, model: str) -> ktsim.Simulator:
    """The speed of simulation does not depend on how good the weights are."""
    return ktsim.fit(log, model, trainer={"max_epochs": 1}, closed_loop={"budget": 0})


def warm_up(*models: str) -> None:
    """So that no timed fit pays for imports, or for loading its kernels."""
    for model in models:
        for name in ("answers", "timed_answers"):
            briefly_fitted(ktsim.read_log(ROOT / f"data/examples/{name}.csv"), model)
