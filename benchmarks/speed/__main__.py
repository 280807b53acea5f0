"""python -m benchmarks.speed [JOB ...]. Each job has its own process, for its peak memory."""

import json
import sys
from dataclasses import asdict

from benchmarks.common import run_python, show
from benchmarks.speed import (  # noqa: F401 (they register their jobs)
    device,
    environments,
    fitting,
    latent,
    logistic,
    reading,
    simulating,
    teaching,
)
from benchmarks.speed.jobs import JOBS


def main(names: list[str]) -> None:
    if names[:1] == ["--here"]:
        print(json.dumps([asdict(row) for row in JOBS[names[1]]()]))
        return
    if unknown := set(names) - set(JOBS):
        sys.exit(f"No job {', '.join(unknown)}. Choose among {', '.join(JOBS)}.")
    for name in names or JOBS:
        seconds, gigabytes, printed = run_python("-m", "benchmarks.speed", "--here", name)
        rows = json.loads(printed.rpartition("\n")[2])
        print(f"{name} ({seconds:.0f} s):")
        show([row | {"GB": row["GB"] or gigabytes} for row in rows], digits=2)


if __name__ == "__main__":
    main(sys.argv[1:])
