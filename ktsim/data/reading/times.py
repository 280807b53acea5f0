"""Time and order columns, as values that sort."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from ktsim.data.sequences import group_rows
from ktsim.errors import KtsimError

BLANKS = ["", ".", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL", "None"]


def read_times(
    cells: pd.Series, learners: np.ndarray, time_format: str | None, place: Callable[[int], str]
) -> pd.Series:
    """Numbers or UTC dates, missing where a cell is blank."""
    if cells.dtype.kind in "iufmM":
        return cells
    text = cells.astype("str").str.strip()
    text = text.mask(text.isin(BLANKS))
    if time_format is None:
        for kind in (pa.int64(), pa.float64(), pa.timestamp("us")):
            try:
                pa.array(text.iloc[:1000]).cast(kind)  # a failing cast of all rows is slow
                return pa.array(text).cast(kind).to_pandas()
            except pa.ArrowInvalid:
                continue
    readings = [
        _read(text, spelling) for spelling in ([time_format] if time_format else _spellings(text))
    ]
    whole = [times for times in readings if times.count() == text.count()]
    if not whole:
        row = int((max(readings, key=pd.Series.count).isna() & text.notna()).argmax())
        raise KtsimError(
            f"{place(row)}: cannot read the time {text.iloc[row]!r:.60}. Spell all times alike, or "
            "give their spelling with dataset.time_format (in Python, time_format), such as "
            "'%d/%m/%Y %H:%M'."
        )
    first, last = whole[0], whole[-1]
    if len(whole) > 1 and (answer_order(learners, first) != answer_order(learners, last)).any():
        row = int((text.notna() & (first != last)).argmax())
        raise KtsimError(
            f"{place(row)}: the date {text.iloc[row]!r} may have the day or the month first, and "
            "the order of answers depends on it. Say which with dataset.time_format (in Python, "
            "time_format), such as '%d/%m/%Y %H:%M'."
        )
    return first


def answer_order(learners: np.ndarray, times: pd.Series) -> np.ndarray:
    """Rows by learner, then time, then place in the file. A blank time follows the row above."""
    if times.hasnans:
        times = times.groupby(learners).ffill().groupby(learners).bfill()
    keys = (
        times.to_numpy("datetime64[us]").view(np.int64)
        if times.dtype.kind == "M"
        else times.to_numpy()
    )
    order = group_rows(learners)
    keys, learners = keys[order], learners[order]
    if ((keys[1:] < keys[:-1]) & (learners[1:] == learners[:-1])).any():
        return order[np.lexsort((keys, learners))]
    return order


def _spellings(text: pd.Series) -> list[str]:
    """The formats that the first time may be in: more than one if day and month may swap."""
    example = text.dropna().iloc[0]
    if example[:4].isdigit() and example[4:5] == "-":
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(example, dayfirst=first) for first in (False, True)]
    spellings = [
        guess for guess in dict.fromkeys(guesses) if guess and not guess.startswith("%Y/%d")
    ]
    return spellings or ["month first", "day first"]


def _read(text: pd.Series, spelling: str) -> pd.Series:
    if spelling in ("month first", "day first"):
        return pd.to_datetime(
            text, format="mixed", dayfirst=spelling == "day first", errors="coerce", utc=True
        ).dt.tz_localize(None)
    try:
        return pd.to_datetime(text, format=spelling, errors="coerce", utc=True).dt.tz_localize(None)
    except ValueError as error:
        raise KtsimError(f"Bad setting time_format={spelling!r}: {error}.") from None
