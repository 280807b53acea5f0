"""The README's figure, from the folder of `python train.py dataset=statics`."""

import sys
from pathlib import Path

from benchmarks.common import ROOT
from ktsim.report import charts
from ktsim.report.tables import group_runs
from ktsim.run_folder import Run

if __name__ == "__main__":
    lines = list(charts.lines_of("scores", group_runs([Run.read(Path(sys.argv[1]))])))
    (ROOT / "docs/scores.svg").write_bytes(charts.draw("scores", lines))
