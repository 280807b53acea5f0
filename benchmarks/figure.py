"""The README's figure: the cloze experiment, real against simulated."""

from matplotlib.lines import Line2D

import ktsim
from benchmarks.common import ROOT
from ktsim.bench.cloze import Experiment
from ktsim.data.cloze import cloze_experiment
from ktsim.report import charts

DELAYS = {"2min": "after 2 minutes", "1day": "after 1 day", "3day": "after 3 days"}

if __name__ == "__main__":
    experiment = Experiment(cloze_experiment(), seed=0)
    simulated = experiment.simulated(ktsim.fit(experiment.log("all"))).unstack()
    real = experiment.real.unstack()
    with charts.blank(len(DELAYS) + 2) as (figure, axes):
        handles = []
        for delay, colour in zip(DELAYS, charts.COLOURS, strict=False):
            handles += axes.plot(simulated[delay], color=colour, linewidth=1.5)
            axes.plot(real[delay], "o", color=colour, markersize=4)
        handles += [
            Line2D([], [], color="black", marker="o", markersize=4, linestyle=""),
            Line2D([], [], color="black", linewidth=1.5),
        ]
        axes.set(xlabel="times practised", ylabel="right in the post-test", xticks=real.index)
        labels = [*DELAYS.values(), "real learners", "simulated"]
        (ROOT / "docs/cloze.svg").write_bytes(charts.as_svg(figure, handles, labels))
