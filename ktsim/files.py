"""Users' paths, and writing outputs: atomically, and so that a spreadsheet reads text as text."""

import errno
import functools
import hashlib
import json
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ktsim.errors import KtsimError

StrPath = str | os.PathLike[str]

# A spreadsheet runs such a cell, unless it is a plain number. Leading apostrophes are included so
# that the guard can be taken off again without ambiguity.
_FORMULA = r"'*[=+\-@\t\r]"
_NEEDS_GUARD = re.compile(rf"(?![+-]?\d*\.?\d*$){_FORMULA}")
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
_STARTED = time.time()
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(path: StrPath) -> Path:
    """A path as a user gave it, where `~` is the home folder."""
    return Path(os.path.expanduser(path))  # Path's own method fails on a name such as ~old.csv


@contextmanager
def atomic(path: StrPath, elsewhere: str = "choose another place") -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    target = as_path(path)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_leftovers(target)
        try:
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or error
        remedy = f"make room, or {elsewhere}" if error.errno in _NO_ROOM else elsewhere
        raise KtsimError(
            f"Cannot write {target}: {reason}. {remedy[0].upper()}{remedy[1:]}."
        ) from None


def _clear_leftovers(target: Path) -> None:
    """What a killed process had written of this file. One that is alive may be writing it too,
    but then its file has changed since this process started."""
    with suppress(OSError):
        for leftover in _partials_in(target.parent.absolute()).pop(target.name, []):
            if leftover.stat().st_mtime < _STARTED:
                leftover.unlink()


@functools.cache  # a folder may hold a file for each of very many learners
def _partials_in(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):
        found.setdefault(match[1], []).append(folder / match[0])
    return found


def refuse_overwriting(output: StrPath, inputs: Iterable[object], overwrite: bool) -> None:
    if not (target := as_path(output)).exists():
        return
    paths = [as_path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    if any(path.exists() and path.samefile(target) for path in paths):
        raise KtsimError(f"{output} is one of the inputs. Choose another name for the output.")
    if not overwrite:
        raise KtsimError(
            f"{output} exists. Choose another name, or replace it with overwrite=True."
        )


def sha256_of(path: StrPath) -> str:
    with as_path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: StrPath, values: Mapping[str, Any]) -> None:
    """Write a mapping. An undefined number becomes null, as JSON has no NaN."""
    defined = {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in values.items()}
    write_text(path, json.dumps(defined, indent=2, ensure_ascii=False) + "\n")


def write_table(path: StrPath, parts: Iterable[pd.DataFrame]) -> None:
    """Stream the parts of one table to a Parquet, TSV or CSV file, as the name says."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise KtsimError(f"Cannot write {path}: end its name with .csv, .tsv or .parquet.")
    with atomic(path) as partial, partial.open("wb") as file:
        writer = None
        for part in parts:
            safe = part if suffix == ".parquet" else _guard_formulas(part)
            table = pa.Table.from_pandas(safe, preserve_index=False)
            writer = writer or _open_writer(file, table.schema, suffix)
            writer.write_table(table)
        if writer:
            writer.close()


def _open_writer(file: Any, schema: pa.Schema, suffix: str) -> Any:
    if suffix == ".parquet":
        from pyarrow.parquet import ParquetWriter

        return ParquetWriter(file, schema)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)


def unguarded(text: Any) -> Any:
    """A Series or Index of text, without the apostrophes that `write_table` has put on."""
    return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)


def _guard_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    def guard(text: str) -> str:
        return f"'{text}" if _NEEDS_GUARD.match(text) else text

    guarded = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime"]):
        ids = frame[name].astype("category").cat.remove_unused_categories()
        labels = pa.array([guard(text) for text in ids.cat.categories], pa.string())
        guarded[name] = pd.arrays.ArrowExtensionArray(labels.take(ids.cat.codes.to_numpy()))
    return guarded.rename(columns=guard)
