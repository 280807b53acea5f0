"""Open a file or a DataFrame as a header and columns, wherever the header stands."""

import csv
import io
import lzma
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle, infer_compression

from ktsim import limits
from ktsim.data.reading.sequence_files import looks_like_sequences, read_sequences
from ktsim.errors import KtsimError, listing
from ktsim.files import StrPath

Source: TypeAlias = StrPath | pd.DataFrame
HeaderScore = Callable[[Sequence[str]], int]

SEPARATORS = ",\t;|"
HEAD_BYTES = 1 << 16
SURE_SCORE = 3  # a row with this many known names is the header, without looking further
HEAD_ROWS = 30  # the header is looked for among this many rows


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    load: Callable[[list[int]], dict[int, pd.Series]]  # columns by position
    first_row: int = 0  # what the user's own program calls the first row below the header
    unit: str = "row"

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.first_row + row}"


def open_table(source: Source, score: HeaderScore, encoding: str, sheet: str | None) -> Table:
    """Open a table whose header is the first row that `score` rates highest."""
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source)
    if not isinstance(source, str | os.PathLike):
        raise KtsimError(f"Give a DataFrame or the path of a file, not {source!r:.60}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise KtsimError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix in (".parquet", ".pq"):
            return _open_parquet(path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _open_workbook(path, score, sheet)
        return _open_text(path, score, encoding)


def refuse_many_rows(name: object, rows: int) -> None:
    limits.refuse_above(limits.ROWS, rows, f"{name}, rows", "Use a sample of the learners.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    unreadable = (OSError, EOFError, ValueError, LookupError, csv.Error, pa.ArrowException)
    try:
        yield
    except KtsimError:
        raise
    except (*unreadable, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise _not_text(path) from None
        reason = str(error).partition("\n")[0][:200]
        raise KtsimError(f"{path} cannot be read ({reason}). Export it again.") from None


def _not_text(path: Path) -> KtsimError:
    return KtsimError(
        f"{path} is not UTF-8 text. Save it as CSV UTF-8, or name its encoding, as in "
        "dataset.encoding=cp1252 or utf-16 (in Python, encoding='cp1252')."
    )


def _from_frame(name: str, frame: pd.DataFrame, first_row: int = 0) -> Table:
    def load(places: list[int]) -> dict[int, pd.Series]:
        return {at: frame.iloc[:, at].reset_index(drop=True) for at in places}

    refuse_many_rows(name, len(frame))
    return Table(name, [str(column) for column in frame.columns], load, first_row)


def _open_parquet(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        header = file.schema_arrow.names
        refuse_many_rows(path, file.metadata.num_rows)

    def load(places: list[int]) -> dict[int, pd.Series]:
        with _reading(path), ParquetFile(path) as file:
            table = file.read([header[at] for at in places])
        return {at: table[header[at]].to_pandas(integer_object_nulls=True) for at in places}

    return Table(str(path), header, load, first_row=1)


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
    headers = [
        (score([str(cell) for cell in cells]), name, row)
        for name, frame in sheets.items()
        for row, cells in enumerate(frame.head(HEAD_ROWS).to_numpy())
        if sheet in (None, name)
    ]
    if not headers:
        raise KtsimError(f"{path} is empty. Export it again.")
    best, name, row = max(headers, key=lambda header: header[0])
    rivals = dict.fromkeys(rival for points, rival, _ in headers if points == best > 0)
    if len(rivals) > 1:
        raise KtsimError(
            f"{path}: the sheets {listing(rivals)} all hold such a table. Choose one with "
            "dataset.sheet=NAME (in Python, sheet='NAME')."
        )
    frame = sheets[name].iloc[row + 1 :].set_axis(sheets[name].iloc[row], axis="columns")
    return _from_frame(f"{path}, sheet {name!r}", frame, first_row=row + 2)


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        yield handles.handle


def _open_text(path: Path, score: HeaderScore, encoding: str) -> Table:
    with _open_bytes(path) as file:
        head = file.read(HEAD_BYTES)
    # Bytes that do not decode are an error only in the columns that are loaded.
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    if "\0" in text[:1000]:
        raise _not_text(path)
    if not text.strip():
        raise KtsimError(f"{path} is empty. Export it again.")
    lines = re.split("\r\n|\r|\n", text)
    rows = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:HEAD_ROWS])
        for separator in SEPARATORS
        if line.strip() and (separator in line or separator == ",")
    ]
    sure = next((row for row in rows if score(row[2]) >= SURE_SCORE), None)
    number, separator, header = sure or max(rows, key=lambda row: score(row[2]))
    if not score(header):
        if looks_like_sequences(lines):
            with _open_bytes(path) as file:
                frame = read_sequences(path, io.TextIOWrapper(file, encoding))
            return _from_frame(str(path), frame, first_row=1)
        number, separator, header = max(rows, key=lambda row: len(row[2]))
    # The first lines give only an estimate, hence the margin. The exact count is checked later.
    if (estimate := path.stat().st_size * len(lines) // len(head)) > 2 * limits.ROWS:
        refuse_many_rows(f"{path} (judging by its size)", estimate)

    def load(places: list[int]) -> dict[int, pd.Series]:
        with _reading(path):
            table = _read_delimited(path, encoding, separator, number + 1, len(header), places)
        refuse_many_rows(path, len(table))
        return {at: table[str(at)].to_pandas() for at in places}

    return Table(str(path), header, load, first_row=number + 2, unit="line")


def _read_delimited(
    path: Path, encoding: str, separator: str, skip: int, width: int, places: list[int]
) -> pa.Table:
    types, misfits = {str(at): pa.large_string() for at in places}, []

    def on_misfit(row: Any) -> str:
        if not row.text.strip(SEPARATORS + ' "'):
            return "skip"
        misfits.append(row)
        return "error"

    def read(threads: bool) -> pa.Table:
        is_plain = infer_compression(path, "infer") is None
        with pa.memory_map(str(path)) if is_plain else _open_bytes(path) as file:
            return pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    use_threads=threads,
                    block_size=1 << 22,
                    skip_rows=skip,
                    column_names=[str(at) for at in range(width)],
                    encoding=encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=not threads,
                    ignore_empty_lines=False,  # so that row numbers stay line numbers
                    invalid_row_handler=on_misfit,
                ),
                pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
            )

    try:
        return read(threads=True)
    except pa.ArrowInvalid as error:
        if re.search("Empty CSV|Could not skip", str(error)):
            return pa.table({name: pa.array([], kind) for name, kind in types.items()})
    try:
        # Only one thread can count lines, or follow a quoted cell over several.
        misfits.clear()
        return read(threads=False)
    except pa.ArrowInvalid:
        if not misfits:
            raise
        row = misfits[-1]
        raise KtsimError(
            f"{path}, line {row.number}: {row.actual_columns} cell(s) under a header of {width}, "
            f"in {row.text[:60]!r}. Mend or delete that line; if it is the last, the file may "
            "have been cut short."
        ) from None
