"""The jobs of a sweep: one that fails is noted, the others go on, and the sweep ends in a report.

Files and reports are imported late, as --help does without pandas.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from ktsim.cli.endings import explain
from ktsim.errors import KtsimError

logger = logging.getLogger(__name__)

BEST_TRIAL = "optimization_results.yaml"  # as Optuna's sweeper names it


class NoteFolder(Callback):
    """The report is written outside Hydra, which drops a callback's errors, and calls none at the
    end of a sweep that has broken off."""

    folders: ClassVar[list[Path]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self.folders.append(Path(config.hydra.sweep.dir))


@contextmanager
def reported() -> Iterator[None]:
    """If this block runs a sweep: report on it, and fail if any of its jobs has failed."""
    NoteFolder.folders.clear()
    try:
        yield
    except Exception as error:
        if not NoteFolder.folders or explain(error):
            raise
        _report(NoteFolder.folders[0])
        raise KtsimError(
            f"The sweep broke off ({_gist(error)}). The same command goes on with it."
        ) from None
    for folder in NoteFolder.folders:
        from ktsim.run_folder import failures

        _report(folder)
        if errors := failures(folder):
            raise KtsimError(
                f"{len(errors)} job(s) failed. Mend them and run the same command "
                f"again.\n{''.join(errors.values())}"
            )


def run_job(job: Callable[[], float | None], folder: Path, overrides: list[str]) -> float | None:
    from ktsim.files import write_text
    from ktsim.run_folder import ERROR

    (folder / ERROR).unlink(missing_ok=True)
    try:
        return job()
    except Exception as error:
        message = explain(error)
        logger.error("Error: %s", message or _gist(error), exc_info=not message)
        write_text(folder / ERROR, f"{' '.join(overrides)}: {message or _gist(error)}\n")
        return math.inf  # the worst score, from which a search steers away. It cannot take NaN


def trial_folder(folder: Path, config: DictConfig, overrides: list[str]) -> Path:
    """A search that is given again numbers its trials from 0 again, but may choose other values."""
    from ktsim.run_folder import CONFIG, read_settings

    if not (folder / CONFIG).exists():
        return folder
    earlier = OmegaConf.create(read_settings(folder))
    keys = [word.lstrip("+~").partition("=")[0] for word in overrides]
    if all(OmegaConf.select(earlier, key) == OmegaConf.select(config, key) for key in keys):
        return folder
    return folder.with_name(f"{folder.name}-{short_hash(overrides)}")


def short_hash(words: list[Any]) -> str:
    return hashlib.sha256(repr(words).encode()).hexdigest()[:8]


def _report(folder: Path) -> None:
    from ktsim.run_folder import METRICS

    if any(folder.rglob(METRICS)):
        from ktsim.report.page import write_sweep_report

        logger.info("\nReport on the sweep: %s", write_sweep_report(folder))
        if (folder / BEST_TRIAL).exists():
            logger.info("The best trial's values: %s", folder / BEST_TRIAL)


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
