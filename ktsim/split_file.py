"""split.csv: who was in which part. It lies beside the checkpoint, which names no learner.

Files get copied between folders, so checksums.json records which two belong together.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from ktsim.files import StrPath, as_path, sha256_of, unguarded, write_json, write_table

SPLIT, CHECKSUMS = "split.csv", "checksums.json"


def write_split(folder: Path, parts: pd.DataFrame) -> None:
    write_table(folder / SPLIT, [parts])


def tie_to_split(checkpoint: Path) -> None:
    """Record that this checkpoint was fitted by the split.csv beside it."""
    sums = {"checkpoint": sha256_of(checkpoint), "split": sha256_of(checkpoint.with_name(SPLIT))}
    write_json(checkpoint.with_name(CHECKSUMS), sums)


def own_folder(checkpoint: StrPath) -> Path | None:
    """The folder that the checkpoint lies in, if that is the folder of its own run."""
    folder = as_path(checkpoint).resolve().parent
    return folder if _is_recorded(folder, "checkpoint", as_path(checkpoint)) else None


def read_split(checkpoint: StrPath) -> pd.DataFrame | None:
    """The checkpoint's own split.csv, if it lies beside it, unchanged."""
    folder = own_folder(checkpoint)
    if not (folder and _is_recorded(folder, "split", folder / SPLIT)):
        return None
    parts = pd.read_csv(folder / SPLIT, dtype="str", na_filter=False)
    return parts.assign(learner=unguarded(parts["learner"]))


def fitted_learners(parts: pd.DataFrame) -> pd.Index:
    """Validation learners count, as they chose the weights."""
    return pd.Index(parts.loc[parts["part"] != "test", "learner"], dtype="str").unique()


def learners_beside(checkpoint: Path) -> Callable[[], pd.Index | None]:
    """A reader of the fitted learners of the file as it is now. Most uses never ask for them."""
    return partial(_learners_of, Path(os.path.realpath(checkpoint)), _version_of(checkpoint))


def _learners_of(checkpoint: Path, version: tuple[int, ...]) -> pd.Index | None:
    parts = read_split(checkpoint) if _version_of(checkpoint) == version else None
    return None if parts is None else fitted_learners(parts)


def _version_of(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_recorded(folder: Path, role: str, file: Path) -> bool:
    try:
        return bool(json.loads((folder / CHECKSUMS).read_bytes())[role] == sha256_of(file))
    except (OSError, ValueError, LookupError, TypeError):
        return False
