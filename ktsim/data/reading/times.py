"""Time and order columns, as values that sort."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktsim.data.reading.cells import BLANKS, as_text
from ktsim.data.reading.spellings import has_year, is_year_first, likely_spellings, parse
from ktsim.data.reading.table import sample
from ktsim.data.sequences import blocks, group_rows
from ktsim.errors import KtsimError, setting

PLAIN_KINDS = (pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
ARROW_SPELLING = r"(%[dmYyHIMSpbBa]|[^%])+"  # what Arrow reads as pandas does, 20 times faster
DURATION = r"-?\d+ days? "  # as pandas writes one
ROWS_PER_BLOCK = 100_000


def read_times(
    cells: pd.Series, learners: np.ndarray, time_format: str | None, place: Callable[[int], str]
) -> tuple[pd.Series, str | None]:
    """Numbers or UTC dates, missing where a cell is blank.

    Also a doubt, if day and month may be swapped but no gap between answers depends on it.
    """
    is_digits = time_format is not None and re.fullmatch(r"(%[YymdHMS])+", time_format)
    if cells.dtype.kind in ("fmM" if is_digits else "iufmM") or cells.empty:
        return cells, None
    text = as_text(cells)
    if time_format is None and (times := _read_plain(text)) is not None:
        return times, None
    text = _in_blocks(_tidy, text)
    few = sample(text.dropna() if text.hasnans else text)
    # A format may be meant for another file of the same run.
    is_meant = time_format is not None and parse(few, time_format).count()
    if not is_meant:
        if few.str.contains("GMT|UTC").any():
            text = _in_blocks(_spell_zones, text)
        if (times := _read_plain(text)) is not None:
            return times, None
        if (times := _read_other_numbers(text, few, place)) is not None:
            return times, None
    return _read_dates(text, learners, time_format, place)


def _read_dates(
    text: pd.Series, learners: np.ndarray, time_format: str | None, place: Callable[[int], str]
) -> tuple[pd.Series, str | None]:
    few = sample(text.dropna() if text.hasnans else text)
    spellings = [time_format] if time_format else likely_spellings(few)
    readings = {spelling: _read_quickly(text, spelling) for spelling in spellings}
    whole = {
        spelling: times for spelling, times in readings.items() if times.count() == text.count()
    }
    if not whole:
        best = max(readings.values(), key=pd.Series.count, default=pd.Series(np.nan, text.index))
        row = int((best.isna() & text.notna()).argmax())
        raise KtsimError(
            f"{place(row)}: cannot read the time {text.iloc[row]!r:.60}. Spell all times alike and "
            f"with a year, or give their spelling, as in {setting('time_format', '%d/%m/%Y %H:%M')}"
            f"; {setting('columns.time', None)} keeps the file's order."
        )
    if time_format and not has_year(time_format):
        _refuse_a_new_year(whole[time_format], learners, place)
    # Read with the year first, the days of one month would be spread over decades.
    spans = (
        {spelling: times.max() - times.min() for spelling, times in whole.items()}
        if len(whole) > 1
        else {}
    )
    for spelling, span in spans.items():
        if is_year_first(spelling) and span / 10 > min(spans.values()):
            del whole[spelling]
    first, *others = whole.values()
    others = [times for times in others if not times.equals(first)]
    if not others:
        return first, None
    row = int((text.notna() & (first != others[0])).argmax())
    parts = (
        "the year, the day or the month"
        if any(map(is_year_first, whole))
        else "the day or the month"
    )
    formats = [spelling for spelling in whole if "%" in spelling] or ["%d/%m/%Y %H:%M"]
    doubt = (
        f"{place(row)}: the date {text.iloc[row]!r} may have {parts} first. Say which, as in "
        f"{' or '.join(setting('time_format', spelling) for spelling in formats)}."
    )
    if any(((first - times).groupby(learners).nunique() > 1).any() for times in others):
        raise KtsimError(doubt)
    return first, doubt


def _refuse_a_new_year(times: pd.Series, learners: np.ndarray, place: Callable[[int], str]) -> None:
    """Without a year, January comes before the December that it follows."""
    steps = times.dropna().groupby(learners[times.notna()]).diff().abs()
    if (far := steps > pd.Timedelta(days=183)).any():
        raise KtsimError(
            f"{place(int(far.idxmax()))}: the dates have no year, and seem to run into a new one. "
            f"Add the year, or keep the file's order with {setting('columns.time', None)}."
        )


def fill_blanks(times: pd.Series, learners: np.ndarray) -> pd.Series:
    return times.groupby(learners).ffill().groupby(learners).bfill()


def answer_order(learners: np.ndarray, times: pd.Series, ties: pd.Series | None) -> np.ndarray:
    """Rows by learner, time, `ties` and place in the file. A blank follows the row above."""
    if times.hasnans:
        times = fill_blanks(times, learners)
    if ties is not None:
        first = answer_order(learners, ties, None)
        return first[answer_order(learners[first], times.iloc[first].reset_index(drop=True), None)]
    keys = (
        times.to_numpy(f"{times.dtype.kind}8[us]").view(np.int64)
        if times.dtype.kind in "mM"
        else times.to_numpy()
    )
    order, steps = group_rows(learners), np.diff(learners)
    if ((steps > 0) | ((steps == 0) & (keys[1:] >= keys[:-1]))).all():
        return order
    keys, learners = keys.take(order), learners.take(order)
    span = int(keys.max()) - int(keys.min()) + 1 if keys.dtype == np.int64 else 2**63
    if span * (int(learners[-1]) + 1) >= 2**63:
        return order.take(np.lexsort((keys, learners)))
    keys -= keys.min()
    keys += learners * np.int64(span)  # one key sorts five times faster than two
    return order.take(keys.argsort(kind="stable"))


def _read_plain(text: pd.Series) -> pd.Series | None:
    """Numbers or ISO dates, if that is what all cells hold."""
    few = _in_arrow(sample(text))
    for kind in PLAIN_KINDS:
        try:
            few.cast(kind)  # a failing cast of all rows is slow
            times = _in_blocks(partial(pc.cast, target_type=kind), text)
        except pa.ArrowInvalid:
            continue
        return times.dt.tz_localize(None) if times.dtype.kind == "M" else times
    return None


def _tidy(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(
        pc.string_is_ascii(cells), min_count=0
    ).as_py():  # as before AM, in newer programs
        cells = pc.replace_substring_regex(cells, "[\u00a0\u202f]", " ")
    is_blank = pc.is_in(cells, pa.array(BLANKS))
    return pc.if_else(is_blank, None, cells) if pc.any(is_blank).as_py() else cells


def _spell_zones(cells: pa.Array) -> pa.Array:
    """GMT+1 as +0100. Left as it is, it would be read as an hour behind."""
    for pattern, spelling in (
        (r" \([^()]*\)$", ""),
        (r" ?(GMT|UTC)$", " GMT+0000"),
        (r"(GMT|UTC) ?([+-])(\d)(:?\d\d)?$", r"GMT\20\3\4"),
        (r"(GMT|UTC) ?([+-]\d\d)$", r"GMT\200"),
        (r" ?(GMT|UTC) ?([+-]\d\d):?(\d\d)$", r"\2\3"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, spelling)
    return cells


def _read_other_numbers(
    text: pd.Series, few: pd.Series, place: Callable[[int], str]
) -> pd.Series | None:
    """Durations as pandas writes them, or numbers with commas."""
    if few.str.match(DURATION).all():
        durations = pd.to_timedelta(text, errors="coerce")
        return durations if durations.count() == text.count() else None
    if not few.str.fullmatch(r"-?[\d,]+([eE]\+?\d+)?").all():
        return None
    with_commas = text[text.str.contains(",", na=False)]
    if not with_commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all():
        return _read_plain(text.str.replace(",", "."))
    if len(with_commas) and with_commas.str.count(",").max() == 1:
        raise KtsimError(
            f"{place(int(with_commas.index[0]))}: the comma in the time {with_commas.iloc[0]!r} "
            "may mark decimals or thousands. Write decimals with a point, and thousands with no "
            "mark."
        )
    return _read_plain(text.str.replace(",", ""))


def _read_quickly(text: pd.Series, spelling: str) -> pd.Series:
    if "%" not in spelling or not re.fullmatch(ARROW_SPELLING, spelling):
        return parse(text, spelling)
    times = _in_blocks(partial(pc.strptime, format=spelling, unit="us", error_is_null=True), text)
    return times.mask(times < np.datetime64("1000"))  # Arrow takes 24 for a year of four digits


def _in_arrow(text: pd.Series) -> pa.Array:
    return pa.array(text, pa.large_string())


def _in_blocks(convert: Callable[[pa.Array], pa.Array], text: pd.Series) -> pd.Series:
    cells = pa.chunked_array(_in_arrow(text))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = pool.map(convert, [cells[rows] for rows in blocks(len(cells), ROWS_PER_BLOCK)])
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks]).to_pandas()
