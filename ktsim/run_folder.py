"""The files of a run's folder. It holds one run for good: never a second, never half of one."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from ktsim.config import Settings
from ktsim.errors import KtsimError
from ktsim.files import write_json, write_text
from ktsim.inputs import hash_inputs
from ktsim.split_file import SPLIT

logger = logging.getLogger(__name__)

MODEL = "model.ckpt"
POLICY = "policy.pt"
HISTORY = "history.csv"
RESUME = "resume.ckpt"
METRICS = "metrics.json"
REPORT = "report.html"
PREDICTIONS = "predictions.parquet"
SCORED = "scored.parquet"
TIMING = "timing.json"  # apart from the metrics, which the same seed gives again
ERROR = "error.txt"
WANDB_RUN = "wandb_run.json"
CONFIG, DATA, TABLES = "config.yaml", "data_summary.json", "tables.json"
_OUTPUTS = (
    MODEL,
    POLICY,
    RESUME,
    METRICS,
    REPORT,
    TABLES,
    HISTORY,
    PREDICTIONS,
    SCORED,
    "parameters",
    "policies.csv",
)


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    data: dict[str, Any]
    metrics: dict[str, float]
    tables: dict[str, pd.DataFrame]

    def write(self) -> None:
        """The metrics come last, as they mark the run as finished."""
        write_json(
            self.folder / TABLES,
            {k: json.loads(t.to_json(orient="split", index=False)) for k, t in self.tables.items()},
        )
        write_json(self.folder / METRICS, self.metrics)

    @property
    def timing(self) -> dict[str, float]:
        return read_timing(self.folder)

    def read_scored(self) -> pd.DataFrame | None:
        """None if it was deleted, as it may be for holding learners' ids."""
        try:
            return pd.read_parquet(self.folder / SCORED)
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            raise KtsimError(f"{self.folder / SCORED} is damaged. Restore or delete it.") from None

    @classmethod
    def read(cls, folder: Path) -> "Run":
        try:
            data, metrics, tables = (
                json.loads((folder / name).read_bytes()) for name in (DATA, METRICS, TABLES)
            )
            return cls(
                folder,
                yaml.safe_load((folder / CONFIG).read_bytes()),
                data,
                {key: float("nan") if value is None else value for key, value in metrics.items()},
                {name: pd.DataFrame(**table) for name, table in tables.items()},
            )
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise KtsimError(
                f"{folder} is no whole ktsim run ({error}). Move it away, or run it again."
            ) from None


def read_timing(folder: Path) -> dict[str, float]:
    try:
        return dict(json.loads((folder / TIMING).read_bytes()))
    except (OSError, ValueError):
        return {}


def read_settings(folder: Path) -> Settings:
    try:
        return dict(yaml.safe_load((folder / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError, yaml.YAMLError):
        raise KtsimError(
            f"{folder / CONFIG} is missing or damaged. Restore it, or name the log with "
            "dataset=file dataset.path=FILE."
        ) from None


def failures(sweep: Path) -> dict[str, str]:
    """The message of each failed job, by the place of its file within the sweep."""
    paths = sorted(sweep.rglob(ERROR))
    return {path.relative_to(sweep).as_posix(): path.read_text("utf-8") for path in paths}


@contextmanager
def claimed(
    folder: Path, settings: Settings, data: dict[str, Any], last: str = METRICS
) -> Iterator[bool]:
    """Take an unused folder, or one that holds this very run. Yields whether that has finished,
    which its `last` file shows. `data` gains the hashes of the input files."""
    data["inputs"] = hash_inputs(settings, data)
    with _one_at_a_time(folder):
        finished = (folder / last).exists()
        if any((folder / name).exists() for name in (CONFIG, SPLIT, *_OUTPUTS)):
            _require_same_run(folder, settings, data, finished)
        else:
            write_json(folder / DATA, data)
            text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
            write_text(folder / CONFIG, text)
        if finished:
            logger.info("Skipping %s: this run has finished already.", folder)
        try:
            yield finished
        except Exception:
            # A run that failed before it had anything to keep leaves the folder to its mended self.
            if not any((folder / name).exists() for name in _OUTPUTS):
                for name in (CONFIG, DATA, SPLIT, TIMING, WANDB_RUN):
                    (folder / name).unlink(missing_ok=True)
            raise


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """srun may start several copies of a command. The lock ends with its process, even a killed
    one. Windows and some network file systems have none."""
    with ExitStack() as held:
        with suppress(ImportError, OSError):
            import fcntl

            folder.mkdir(parents=True, exist_ok=True)
            held.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                logger.info("Waiting for another process, which is at work in %s.", folder)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _require_same_run(
    folder: Path, settings: Settings, data: dict[str, Any], finished: bool
) -> None:
    # An interrupted run may be taken up on another device, or for more epochs.
    incidental = ["logger"] if finished else ["logger", "trainer"]
    try:
        earlier = yaml.safe_load((folder / CONFIG).read_bytes())
        changed = [k for k in settings if earlier.get(k) != settings[k] and k not in incidental]
        before, now = _hashes(json.loads((folder / DATA).read_bytes())), _hashes(data)
        changed += [what for what in before | now if before.get(what) != now.get(what)]
    except (OSError, ValueError, AttributeError, KeyError, yaml.YAMLError):
        changed = ["files"]
    if changed:
        raise KtsimError(
            f"{folder} holds another run (different in: {', '.join(changed)}), which will not be "
            "overwritten. Choose a new folder with hydra.run.dir=NAME, or for a sweep "
            "hydra.sweep.dir=NAME."
        )


def _hashes(data: dict[str, Any]) -> dict[str, Any]:
    return {
        "data": [file["sha256"] for file in data["files"]],
        "test answers": data["test"].get("sha256"),
    } | {f"the file of {key}": digest for key, digest in data.get("inputs", {}).items()}
