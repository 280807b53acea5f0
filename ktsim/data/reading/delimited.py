"""CSV and its kin: find the separator and the header, and load columns without losing a row."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pandas.io.common import get_handle, infer_compression

from ktsim import limits
from ktsim.data.reading.headers import (
    HEAD_ROWS,
    HeaderScore,
    find_header,
    is_answers,
    numbered_header,
)
from ktsim.data.reading.quotes import first_stray_quote
from ktsim.data.reading.sequence_files import looks_like_sequences, read_sequences
from ktsim.data.reading.table import PREVIEW_ROWS, Table, places_from, refuse_many_rows, table_of
from ktsim.errors import KtsimError

SEPARATORS = ",\t;|"
HEAD_LINES = 1000  # a header may run over many lines, in quotes
BLOCK_BYTES = 1 << 18


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        yield handles.handle


def refuse_much_text(path: Path) -> None:
    """For the layouts that Python parses. Only reading tells the size of a compressed file."""
    with open_bytes(path) as file:
        size = 0
        while block := file.read(BLOCK_BYTES):
            if (size := size + len(block)) > limits.PARSED_BYTES:
                raise KtsimError(
                    f"{path} is past the limit of {limits.PARSED_BYTES:,} bytes for its layout. "
                    "Save it as CSV or Parquet, with a row for each answer."
                )


def open_delimited(path: Path, head: str, size: int, score: HeaderScore, encoding: str) -> Table:
    """`head` is the text of the file's first `size` bytes."""
    lines = list(islice(io.StringIO(head, newline=None), HEAD_LINES))
    openings = [
        (number, separator, *_first_record(lines[number:], separator))
        for number, line in enumerate(lines[:HEAD_ROWS])
        for separator in SEPARATORS + " " * is_answers(line.split())
        if line.strip() and (separator in line.strip(" ") or separator == ",")
    ]
    if not openings:
        raise KtsimError(f"{path} opens with {HEAD_ROWS} empty lines. Delete them.")
    at, points = find_header([cells for _, _, cells, _ in openings], score)
    number, separator, header, height = openings[at]
    is_matrix = not points and is_answers(header)
    if not points and looks_like_sequences(lines) and not (is_matrix and number == 0):
        refuse_much_text(path)
        with open_bytes(path) as file:
            frame = read_sequences(path, io.TextIOWrapper(file, encoding))
        return table_of(str(path), frame, places_from(path, "row", 1))
    skip = number if is_matrix else number + height
    first = [_first_record([line], separator)[0] for line in lines[skip : skip + PREVIEW_ROWS]]
    header = numbered_header(first) if is_matrix else header

    # The first lines give only an estimate, hence the margin. The exact count is checked later.
    if (estimate := path.stat().st_size * head.count("\n") // size) > 2 * limits.ROWS:
        refuse_many_rows(f"{path} (judging by its size)", estimate)
    preview = pd.DataFrame(
        [cells for cells in first if len(cells) == len(header)], None, range(len(header)), object
    )
    body = _Body(path, encoding, separator, skip, len(header))
    place = places_from(path, "line", skip + 1)
    return Table(str(path), header, body.fetch, preview, place, lambda: body.line_count)


def _first_record(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes."""
    for strict, some in ((True, lines), (False, [lines[0].rstrip("\n")])):
        reader = csv.reader(some, delimiter=separator, skipinitialspace=True, strict=strict)
        with suppress(csv.Error):
            return next(reader), reader.line_num
    return [], 1  # a cell too long for a header


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    path: Path
    encoding: str
    separator: str
    skip: int
    width: int

    def fetch(self, places: list[int]) -> dict[int, pd.Series]:
        if self.line_count > limits.ROWS:
            refuse_many_rows(f"{self.path} (as far as it was read)", self.line_count)
        table = self._read_every_row(places)
        refuse_many_rows(self.path, len(table))
        return {at: table[str(at)].to_pandas() for at in places}

    def _read_every_row(self, places: list[int]) -> pa.Table:
        misfits: list[Any] = []
        with suppress(pa.ArrowInvalid):
            table = self._read(places, misfits, threads=True)
            if not self._has_quotes or len(table) + len(misfits) == self.line_count:
                return table
        # Only one thread can count lines, or follow a quoted cell over several.
        if self._stray_quote is None:
            try:
                return self._read(places, misfits := [])
            except pa.ArrowInvalid:
                if not misfits or self._is_empty(misfits[-1]):
                    raise
        with suppress(pa.ArrowInvalid):
            if self._has_quotes:
                return _unquote(self._read(places, [], quotes=False))
        if self._stray_quote is not None:
            raise KtsimError(
                f"{self.path}, line {self._stray_quote}: a quote opens here, and takes in the rows "
                "below. Close it or delete it."
            )
        row = misfits[-1]
        raise KtsimError(
            f"{self.path}, line {row.number}: {row.actual_columns} cell(s) under a header of "
            f"{self.width}, in {row.text[:60]!r}. Mend or delete that line; if it is the last, the "
            "file may have been cut short."
        )

    def _read(
        self, places: list[int], misfits: list[Any], threads: bool = False, quotes: bool = True
    ) -> pa.Table:
        def on_misfit(row: Any) -> str:
            misfits.append(row)
            return "skip" if self._is_empty(row) else "error"

        types = {str(at): pa.large_string() for at in places}
        is_plain = infer_compression(self.path, "infer") is None
        try:
            with pa.memory_map(str(self.path)) if is_plain else open_bytes(self.path) as file:
                return pyarrow.csv.read_csv(
                    file,
                    pyarrow.csv.ReadOptions(
                        use_threads=threads,
                        block_size=1 << 22,
                        skip_rows=self.skip,
                        column_names=[str(at) for at in range(self.width)],
                        encoding=self.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        quote_char='"' if quotes else False,
                        newlines_in_values=not threads,
                        ignore_empty_lines=False,  # so that row numbers stay line numbers
                        invalid_row_handler=on_misfit,
                    ),
                    pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
                )
        except pa.ArrowInvalid as error:
            if not re.search("Empty CSV|Could not skip", str(error)):
                raise
        return pa.table({name: pa.array([], kind) for name, kind in types.items()})

    @staticmethod
    def _is_empty(row: Any) -> bool:
        return not row.text.strip(SEPARATORS + ' "')

    def _blocks(self) -> Iterator[bytes]:
        with open_bytes(self.path) as file:
            for _ in range(self.skip if b"\n" in (first := file.read(BLOCK_BYTES)) else 0):
                first = first.partition(b"\n")[2]
            yield first
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    @cached_property
    def _survey(self) -> tuple[int, bool]:
        """One pass in little memory, which stops at the limit of rows."""
        count, has_quotes, block = 0, False, b""
        for block in self._blocks():
            count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            has_quotes = has_quotes or b'"' in block
            if count > limits.ROWS:
                break
        return count + (not block.endswith(b"\n")), has_quotes

    @property
    def line_count(self) -> int:
        return self._survey[0]

    @property
    def _has_quotes(self) -> bool:
        return self._survey[1]

    @cached_property
    def _stray_quote(self) -> int | None:
        if not self._has_quotes:
            return None
        with open_bytes(self.path) as file:
            lines = enumerate(io.TextIOWrapper(file, self.encoding, errors="replace"), 1)
            return first_stray_quote(islice(lines, self.skip, None), self.separator, self.width)


def _unquote(table: pa.Table) -> pa.Table:
    """Take the quotes off cells that are wholly in them."""

    def unquote(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        return pc.if_else(pc.match_substring_regex(cells, '^"([^"]|"")*"$'), inner, cells)

    return pa.table({name: unquote(table[name]) for name in table.column_names})
