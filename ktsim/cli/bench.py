"""ktsim-bench: score a model's answers to "what if"."""

import logging
import os
from pathlib import Path
from typing import Any

from ktsim.bench import score
from ktsim.config import Settings, options, registered_models
from ktsim.errors import KtsimError
from ktsim.files import write_table
from ktsim.registry import family_of

logger = logging.getLogger(__name__)

SUMMARY = "summary.csv"


def run(settings: Settings, folder: Path, sweep: str | None) -> None:
    if (folder / SUMMARY).exists():
        if sweep or folder.name == os.environ["KTSIM_RUN"]:  # named after this very command
            logger.info("Already finished: %s", folder)
            return
        raise KtsimError(f"{folder} holds a finished bench. Choose another hydra.run.dir.")
    for handler in logging.getLogger("ktsim").handlers:
        handler.addFilter(_is_news)
    model = settings["model"]
    is_listed = model["name"] in [*options("model"), *registered_models()]
    scores = score(
        model["name"] if is_listed else family_of(model),
        seed=settings["seed"],
        trainer=settings["trainer"],
        **{part: _as_list(settings[part]) for part in ("truths", "tutors", "cloze")},
        **{name: value for name, value in model.items() if name not in ("name", "_target_")},
    )
    logger.info("\n%s\n\nTables: %s", scores, folder)
    for name, table in reversed(vars(scores).items()):  # the summary last, as it marks the end
        if len(table):
            write_table(folder / f"{name}.csv", [table])


def _is_news(record: logging.LogRecord) -> bool:
    """Not how each of two dozen logs was read, nor the epochs of each fit."""
    return record.levelno > logging.INFO or record.name.startswith(("ktsim.bench", "ktsim.cli"))


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names or []
