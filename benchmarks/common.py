"""What the benchmarks share: data, timing, and tables in Markdown."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ktsim.config import Settings, override, training_defaults
from ktsim.data import downloads
from ktsim.data.datasets import load_dataset
from ktsim.data.sequences import Sequences, blocks
from ktsim.data.splits import Split, split_learners

Result = TypeVar("Result")

ROOT = Path(__file__).parent.parent
# Published test files, each read as a log with its own split.
SPANISH_37, ASSISTMENTS_17 = "spanish37", "assistments17"
FILES = {
    SPANISH_37: (f"spanish/{downloads.TEST}", {}),
    ASSISTMENTS_17: ("timed/assistments17.tsv.gz", {"time_unit": "s"}),
}
# Twins share at least this many right answers and as many wrong ones, with this correlation.
TWIN_ANSWERS, TWIN_CORRELATION = 15, 0.9


def prepare(dataset: str, model: str, seed: int = 0, **changes: Any) -> tuple[Split, Settings]:
    settings = training_defaults(model=model, dataset="file" if dataset in FILES else dataset)
    if dataset in FILES:
        path, reading = FILES[dataset]
        settings["dataset"] |= {"path": str(downloads.data_folder() / path), **reading}
    override(settings, {"seed": seed, "model": changes})
    return split_learners(load_dataset(settings["dataset"]), **settings["split"]), settings


def twins(held_out: Sequences, *fitted: Sequences) -> np.ndarray:
    """Which held-out learners repeat a fitted one, by first answers to the questions that both met.

    ASSISTments 2009 has the same work under two ids, with a correlation of .99 or more. Between
    other learners, there and in the other datasets, it stays under .8.
    """
    size = 1 + max(int(part.bank.question.max()) for part in (held_out, *fitted))

    def wrongs_and_rights(part: Sequences) -> list[sparse.csr_array]:
        owners, questions = part.owners.astype(np.int64), part.bank.question[part.items]
        first = np.unique(owners * size + questions, return_index=True)[1]
        cells = (owners[first], questions[first])
        return [
            sparse.csr_array((1.0 * (part.answers[first] == answer), cells), (len(part), size))
            for answer in (0, 1)
        ]

    own, found = wrongs_and_rights(held_out), np.zeros(len(held_out), bool)
    for others in map(wrongs_and_rights, fitted):
        for rows in blocks(len(held_out), 256):
            a, b, c, d = ((one[rows] @ other.T).toarray() for one in own for other in others)
            spread = np.sqrt((a + b) * (c + d) * (a + c) * (b + d))
            alike = a * d - b * c >= TWIN_CORRELATION * spread
            found[rows] |= (alike & (np.minimum(a, d) >= TWIN_ANSWERS)).any(1)
    return found


def timed(job: Callable[[], Result]) -> tuple[float, Result]:
    began = time.perf_counter()
    result = job()
    return time.perf_counter() - began, result


def race(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """The best time of each. They take turns, so that a busy spell slows them all."""
    rounds = [[timed(job)[0] for job in jobs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def best_of(repeats: int, job: Callable[[], object]) -> float:
    return race(repeats, job)[0]


def run_python(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output of a new Python process."""
    began = time.perf_counter()
    # A child's peak counts what it was forked from, so a small go-between starts it.
    go_between = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command = [sys.executable, "-S", "-c", go_between, sys.executable, *map(str, arguments)]
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    printed = subprocess.check_output(command, cwd=ROOT, env=offline, text=True)
    output, _, kilobytes = printed.strip().rpartition("\n")
    return time.perf_counter() - began, int(kilobytes) * 1024 / 1e9, output


def show(rows: Sequence[dict[str, Any]], digits: int = 3) -> None:
    def cell(value: Any) -> str:
        if pd.isna(value):
            return ""
        return (
            f"{value:.{digits}f}".replace("0.", ".", abs(value) < 1)
            if isinstance(value, float)
            else str(value)
        )

    table = pd.DataFrame(rows)
    lines = [list(table), ["---"] * table.shape[1], *table.map(cell).to_numpy().tolist()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)
