"""Real time, as opposed to mere order: which values tell it, and how many seconds they are."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ktsim.data.reading.cells import BLANKS, as_ids, as_text
from ktsim.data.reading.times import fill_blanks
from ktsim.errors import KtsimError, setting

UNITS = {
    1e-9: ("ns", "nanosecond"),
    1e-6: ("us", "microsecond"),
    1e-3: ("ms", "millisecond"),
    1.0: ("s", "sec", "second"),
    60.0: ("min", "m", "minute"),
    3600.0: ("h", "hr", "hour"),
    86400.0: ("d", "day"),
    604800.0: ("w", "week"),
}
UNIX_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
FIRST_UNIX, LAST_UNIX = 631_152_000, 4_102_444_800  # 1990 and 2100, in seconds
LONGEST = 1000 * 365 * 86400  # seconds; a larger time is in another unit than the one given


def seconds_in(unit: str | None) -> float | None:
    if unit is None:
        return None
    for seconds, names in UNITS.items():
        if unit.lower() in names or (len(unit) > 3 and unit.lower().removesuffix("s") in names):
            return seconds
    choices = ", ".join(names[0] for names in UNITS.values())
    raise KtsimError(f"Bad setting time_unit={unit!r:.60}: choose among {choices}.")


def unix_unit(low: float, high: float) -> float | None:
    """The seconds in one unit, if the numbers from low to high are Unix times of that unit."""
    return next((u for u in UNIX_UNITS if low * u >= FIRST_UNIX and high * u < LAST_UNIX), None)


def as_clock(
    times: pd.Series, unit: float | None, place: Callable[[int], str]
) -> tuple[pd.Series, bool]:
    """The times in a form that needs no option to be read again, and whether they are a clock.

    Dates and Unix times are such a form already. Other numbers with a unit become durations.
    """
    if times.dtype.kind in "mM" or not times.count():
        return times, bool(times.count())
    low, high = float(times.min()), float(times.max())
    if (unix := unix_unit(low, high)) and unit in (None, unix):
        return times, True
    if unit is None:
        dates = _mixed_unix_times(times) if unix_unit(low, low) else None
        return (times, False) if dates is None else (dates, True)
    seconds = times.to_numpy(np.float64, na_value=np.nan) * unit
    if (beyond := np.abs(seconds) > LONGEST).any():
        row = int(beyond.argmax())
        raise KtsimError(
            f"{place(row)}: in the unit given, the time {times.iloc[row]} is over 1,000 years. "
            "Give its own unit; Unix times need none."
        )
    return pd.Series((seconds * 1e6).round().astype("timedelta64[us]")), True


def to_seconds(times: pd.Series, learners: np.ndarray) -> np.ndarray:
    """A clock's times as seconds. A blank has the time of the learner's answer before it."""
    if times.hasnans:
        times = fill_blanks(times, learners).fillna(times.min())
    if times.dtype.kind not in "mM":
        return np.multiply(times.to_numpy(), unix_unit(times.iloc[0], times.iloc[0]) or 1.0)
    return times.to_numpy(f"{times.dtype.kind}8[us]").view(np.int64) / 1e6


def read_waits(cells: pd.Series, unit: float | None, place: Callable[[int], str]) -> np.ndarray:
    """Seconds, NaN where a cell is blank."""
    texts = as_ids(as_text(cells))
    seconds = np.full(len(texts.categories), np.nan)
    for code in np.unique(texts.codes):
        try:
            seconds[code] = _wait(texts.categories[code], unit)
        except ValueError:
            raise KtsimError(
                f"{place(int((texts.codes == code).argmax()))}: {texts.categories[code]!r:.60} is "
                "no length of time. Write it as in '3 days' or '90 min', or give the unit of bare "
                f"numbers, as in {setting('time_unit', 's')}."
            ) from None
    return seconds[texts.codes]


def _wait(text: str, unit: float | None) -> float:
    if text in BLANKS:
        return np.nan
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        # pandas skips commas, and would read 1,5 days as 15.
        seconds = pd.Timedelta(text.replace(", ", " ").replace(",", ".")).total_seconds()
    else:
        seconds = number * (unit or np.nan) if number else 0.0
    if not 0 <= seconds <= LONGEST:
        raise ValueError(text)
    return float(seconds)


def _mixed_unix_times(times: pd.Series) -> pd.Series | None:
    """Dates, if each number is a Unix time of some unit. No number is one in two units."""
    numbers = times.to_numpy(np.float64, na_value=np.nan)
    seconds = np.full(len(numbers), np.nan)
    for unit in UNIX_UNITS:
        fits = (numbers * unit >= FIRST_UNIX) & (numbers * unit < LAST_UNIX)
        seconds[fits] = numbers[fits] * unit
    if (np.isnan(seconds) != np.isnan(numbers)).any():
        return None
    return pd.Series((seconds * 1e6).round().astype("datetime64[us]"))
