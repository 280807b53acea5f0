"""The numbers of a report: runs that differ only in seed or fold are summed up as one row."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ktsim.run_folder import Run

# McKenna 2022, tables A.2, A.5 and A.6: next step, then tasks 1 and 2 with threshold feedback.
DISSERTATION = {
    "statics": {"bkt_f": (0.713,), "dkt": (0.813, 0.698, 0.686), "dkt_plus": (0.827, 0.777, 0.772)},
    "assistments15": {
        "bkt_f": (0.703,),
        "dkt": (0.730, 0.662, 0.656),
        "dkt_plus": (0.725, 0.673, 0.670),
    },
    "spanish": {"bkt_f": (0.839,), "dkt": (0.836, 0.788, 0.773), "dkt_plus": (0.830, 0.777, 0.760)},
}
# Next step, from Gervet et al. 2020 and the pyKT benchmark; some on other splits.
BEST_ELSEWHERE = {"statics": 0.831, "assistments15": 0.730, "assistments09": 0.788, "spanish": 0.86}


@dataclass
class Group:
    dataset: str
    label: str
    runs: list[Run]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return pd.DataFrame([run.metrics for run in self.runs], dtype=float)

    def mean(self, key: str) -> float:
        return float(self.metrics[key].mean()) if key in self.metrics else math.nan

    def spread(self, key: str) -> float:
        return float(self.metrics[key].std()) if key in self.metrics else math.nan

    @property
    def tasks(self) -> list[str]:
        return [
            task
            for task in self.runs[0].settings["task"]
            if f"test/{task}/sampled/n" in self.metrics
        ]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The first run's: a mean over runs would mix different learners and bins."""
        return self.runs[0].tables["curves"]


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Each group is labelled by its model, and by the settings that set it apart from namesakes."""
    alike: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        alike[json.dumps(_distinguishing(run), sort_keys=True)].append(run)
    groups = []
    for members in alike.values():
        own = _distinguishing(members[0])
        dataset = dataset_name(members[0])
        model = members[0].settings["model"]["name"]
        namesakes = [
            _distinguishing(r[0])
            for r in alike.values()
            if (dataset_name(r[0]), r[0].settings["model"]["name"]) == (dataset, model)
        ]
        varied = [
            f"{k.rpartition('.')[2]}={v}"
            for k, v in own.items()
            if any(other.get(k) != v for other in namesakes)
        ]
        # A run that repeats another's seed and fold would only feign agreement between seeds.
        distinct = {
            (r.settings["seed"], r.settings["split"]["fold"], *r.data.get("checkpoints", [])): r
            for r in reversed(members)
        }
        groups.append(Group(dataset, " ".join([model, *varied]), list(distinct.values())[::-1]))
    return groups


def dataset_name(run: Run) -> str:
    dataset = run.settings["dataset"]
    return str(Path(str(dataset["path"])).name if dataset["name"] == "file" else dataset["name"])


def sweep_table(groups: Sequence[Group]) -> pd.DataFrame:
    """Every metric's mean and, where there are several runs, standard deviation."""
    rows = [
        {"dataset": group.dataset, "model": group.label, "runs": len(group.runs)}
        | group.metrics.mean().to_dict()
        | group.metrics.std().dropna().add_suffix("_sd").to_dict()
        for group in groups
    ]
    return pd.DataFrame(rows)


def screen_table(run: Run) -> pd.DataFrame:
    if "policies" in run.tables:
        gains = run.tables["policies"]
        cells = gains.assign(
            cell=[
                f"{r.gain:+.3f} ±{(r.high - r.low) / 2:.3f}{' far' if r.flag else ''}"
                for r in gains.itertuples()
            ]
        )
        return cells.pivot_table("cell", "policy", "simulator", "first", sort=False).reset_index()
    group, rows = Group("", "", [run]), []
    for scope in [
        "next",
        *(f"{task}/{feedback}" for task in group.tasks for feedback in ("sampled", "threshold")),
    ]:
        task = scope.partition("/")[0]
        keys = {
            "AUC": f"test/{scope}/auc",
            "(question mean)": f"baseline/question_mean/{task}/auc",
            "accuracy": f"test/{scope}/accuracy",
            "(majority)": f"baseline/majority/{task}/accuracy",
            "log loss": f"test/{scope}/log_loss",
            "score distance": f"test/{scope}/score_distance",
        }
        answers = int(group.mean(f"test/{scope}/n"))
        rows.append(
            {"test": scope, "answers": answers}
            | {name: group.mean(key) for name, key in keys.items()}
        )
    return pd.DataFrame(rows)


def _distinguishing(run: Run) -> dict[str, Any]:
    ignored = ("seed", "logger", "checkpoint", "split.fold", "trainer.accelerator", "device")
    flat = pd.json_normalize(run.settings).iloc[0].map(str).to_dict()
    return {
        key: value
        for key, value in flat.items()
        if key not in ignored and key.partition(".")[0] not in ignored
    }
