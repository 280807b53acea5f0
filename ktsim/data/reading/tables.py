"""Open a file of any kind, or a DataFrame, as a table."""

import csv
import io
import json
import lzma
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from ktsim.data.reading.cells import as_id
from ktsim.data.reading.delimited import open_bytes, open_delimited, refuse_much_text
from ktsim.data.reading.headers import (
    HEAD_ROWS,
    HeaderScore,
    find_header,
    is_answers,
    numbered_header,
)
from ktsim.data.reading.table import (
    PREVIEW_ROWS,
    NotTextError,
    Table,
    places_from,
    refuse_many_rows,
    table_of,
)
from ktsim.errors import KtsimError, listing, setting
from ktsim.files import StrPath, as_path

Source: TypeAlias = StrPath | pd.DataFrame

HEAD_BYTES = 1 << 19


def open_table(source: Source, score: HeaderScore, encoding: str, sheet: str | None) -> Table:
    """Open a table whose header is the first row that `score` rates highest."""
    if isinstance(source, pd.DataFrame):
        return table_of(
            "the DataFrame", _with_index(source), places_from("the DataFrame", "row", 0)
        )
    if not isinstance(source, str | os.PathLike):
        raise KtsimError(f"Give a DataFrame or the path of a file, not {source!r:.60}.")
    path = as_path(source)
    if not path.is_file():
        raise KtsimError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    with _reading(path, encoding):
        if suffix in (".parquet", ".pq"):
            table = _open_parquet(path)
        elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            table = _open_workbook(path, score, sheet)
        else:
            table = _open_text(path, score, encoding)

    def fetch(places: list[int]) -> dict[int, pd.Series]:
        with _reading(path, encoding):
            return table.fetch(places)

    def height() -> int:
        with _reading(path, encoding):
            return table.height()

    return replace(table, fetch=fetch, height=height, stem=path.name.partition(".")[0])


@contextmanager
def _reading(path: Path, encoding: str) -> Iterator[None]:
    unreadable = (OSError, EOFError, ValueError, LookupError, RecursionError, csv.Error)
    try:
        yield
    except (KtsimError, MemoryError):
        raise
    except (
        *unreadable,
        pa.ArrowException,
        lzma.LZMAError,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise NotTextError.of(path, encoding) from None
        reason = str(error).partition("\n")[0][:200]
        raise KtsimError(f"{path} cannot be read ({reason}). Export it again.") from None


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The index as further columns, where it has a name or is more than the rows' old numbers."""
    extended = frame.copy(deep=False)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.kind in "iu" and frame.index.nlevels > 1:
            continue
        name = ("time" if values.dtype.kind == "m" else "index") if name is None else name
        if name not in extended.columns:
            extended.insert(extended.shape[1], name, values)
    return extended


def _open_parquet(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        header, rows = file.schema_arrow.names, file.metadata.num_rows
        refuse_many_rows(path, rows)
        first = next(file.iter_batches(PREVIEW_ROWS), file.schema_arrow.empty_table())
    preview = pd.DataFrame({at: column.to_pandas() for at, column in enumerate(first.columns)})

    def fetch(places: list[int]) -> dict[int, pd.Series]:
        with ParquetFile(path) as file:
            table = file.read([header[at] for at in places])
        return {at: table[header[at]].to_pandas(integer_object_nulls=True) for at in places}

    return Table(str(path), header, fetch, preview, places_from(path, "row", 1), lambda: rows)


def _open_workbook(path: Path, score: HeaderScore, sheet: str | None) -> Table:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(error) from None
    if sheet is not None and sheet not in sheets:
        raise KtsimError(f"{path} has no sheet {sheet!r}. Choose among {listing(sheets)}.")
    heads = {
        name: frame.head(HEAD_ROWS).map(as_id).to_numpy().tolist()
        for name, frame in sheets.items()
        if sheet in (None, name) and not frame.empty
    }
    if not heads:
        raise KtsimError(f"{path} is empty. Export it again.")
    headers = {name: find_header(rows, score) for name, rows in heads.items()}
    best = max(points for _, points in headers.values())
    name, *rivals = [name for name, (_, points) in headers.items() if points == best]
    if rivals:
        raise KtsimError(
            f"{path}: the sheets {listing([name, *rivals])} could each be the table. Choose one, "
            f"as in {setting('sheet', name)}."
        )
    row = headers[name][0]
    header, first = heads[name][row], row + 1
    if not best and is_answers(header):
        header, first = numbered_header(heads[name][row:]), row
    frame, title = sheets[name].iloc[first:].set_axis(header, axis=1), f"{path}, sheet {name!r}"
    return table_of(title, frame, places_from(title, "row", first + 1))


def _open_text(path: Path, score: HeaderScore, encoding: str) -> Table:
    with open_bytes(path) as file:
        head = file.read(HEAD_BYTES)
    # Bytes that do not decode are an error only in the columns that are loaded.
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    if "\0" in text[:1000] or (b"\n" in head and "\n" not in text):
        raise NotTextError.of(path, encoding)
    if not text.strip():
        raise KtsimError(f"{path} is empty. Export it again.")
    if re.match(r"\s*\[\s*\{", text):
        refuse_much_text(path)
        with open_bytes(path) as file:
            records = json.loads(file.read().decode(encoding).removeprefix("\ufeff"))
        if not all(isinstance(record, dict) for record in records):
            raise ValueError("expected a list of JSON objects")
        return table_of(
            str(path), pd.DataFrame(records, dtype=object), places_from(path, "item", 1)
        )
    if text.lstrip().startswith("{"):
        return _open_json_lines(path, encoding)
    return open_delimited(path, text, len(head), score, encoding)


def _open_json_lines(path: Path, encoding: str) -> Table:
    refuse_much_text(path)
    records = []
    with open_bytes(path) as file:
        for number, line in enumerate(io.TextIOWrapper(file, encoding), 1):
            try:
                record = json.loads(line.lstrip("\ufeff").strip() or "{}")
            except (json.JSONDecodeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise KtsimError(
                    f"{path}, line {number}: expected one whole JSON object. Mend or delete that "
                    "line; if it is the last, the file may have been cut short."
                )
            records.append(record)
    return table_of(str(path), pd.DataFrame(records, dtype=object), places_from(path, "line", 1))
