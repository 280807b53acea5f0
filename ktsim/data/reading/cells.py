"""What cells mean: ids as opaque text, and numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ktsim.files import unguarded

SKILL_SEPARATOR = "~~"

BLANKS = ["", ".", "-", "NA", "N/A", "#N/A", "NaN", "nan", "NaT", "null", "NULL", "None"]


def as_id(cell: Any) -> str:
    """The number 7 is the id "7", even where a blank elsewhere in its column has made it 7.0."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | tuple | np.ndarray):
        return SKILL_SEPARATOR.join(map(as_id, cell))
    if pd.isna(cell):
        return ""
    return str(int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell)


def as_text(column: pd.Series) -> pd.Series:
    """Missing cells stay missing, where pandas 2 would spell them out."""
    text = column.astype("str")
    return text.where(column.notna()) if text.dtype == object else text


def as_ids(column: pd.Series) -> pd.Categorical:
    """A column as text, in which a blank is the empty string."""
    return tidy_ids(*distinct_cells(column))


def distinct_cells(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Codes, -1 where a cell is missing, and the cells that they stand for."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories
    if column.dtype == object:
        column = column.map(as_id)
    if column.dtype != "str":
        return pd.factorize(column)
    encoded = pa.chunked_array(pa.array(column)).dictionary_encode()
    cells = pd.Index(encoded.chunks[-1].dictionary if encoded.chunks else [], dtype="str")
    codes = [chunk.indices.fill_null(-1).to_numpy() for chunk in encoded.chunks]
    # As narrow as a Categorical will keep them, since fresh memory costs more than the work.
    narrow = np.min_scalar_type(-len(cells) - 2)
    return np.concatenate([np.empty(0, narrow), *codes], dtype=narrow, casting="unsafe"), cells


def tidy_ids(codes: np.ndarray, cells: pd.Index) -> pd.Categorical:
    if cells.dtype != "str":
        cells = cells.astype("str") if cells.dtype.kind in "iu" else cells.map(as_id).astype("str")
    labels = unguarded(cells.str.strip().str.lstrip("\ufeff"))
    if not pc.all(pc.string_is_ascii(pa.array(labels, pa.large_string())), min_count=0).as_py():
        labels = labels.str.normalize("NFC")
    return relabel(codes, labels.append(pd.Index([""])) if codes.min(initial=0) < 0 else labels)


def relabel(codes: np.ndarray, labels: Sequence[str] | pd.Index) -> pd.Categorical:
    """The column `labels[codes]`, where labels may repeat."""
    distinct = pd.Index(labels, dtype="str")
    if not distinct.is_unique or codes.min(initial=0) < 0:
        merged, distinct = pd.factorize(distinct)
        codes = merged.astype(np.int32).take(codes)
    return pd.Categorical.from_codes(codes, distinct, validate=False)


def combine(columns: Sequence[pd.Categorical], join: Callable[[Any], str]) -> pd.Categorical:
    """One column from several, calling `join` once for each distinct pair of cells."""
    first, *others = columns
    for other in others:
        width = len(other.categories)
        codes, pairs = pd.factorize(first.codes.astype(np.int64) * width + other.codes)
        cells = zip(first.categories[pairs // width], other.categories[pairs % width], strict=True)
        first = relabel(codes, [join(pair) for pair in cells])
    return first


def split_skills(label: str) -> list[str]:
    skills = (skill.strip() for skill in label.split(SKILL_SEPARATOR))
    return list(dict.fromkeys(filter(None, skills)))


def join_skills(labels: Sequence[str]) -> str:
    return SKILL_SEPARATOR.join(split_skills(SKILL_SEPARATOR.join(labels)))


def as_number(text: str) -> float:
    """NaN unless the text is a number, perhaps with a decimal comma or a percent sign."""
    try:
        number = float(text.removesuffix("%").replace(",", ".").replace("_", "?")) / (
            100 if "%" in text else 1
        )
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def as_numbers(cells: pd.Categorical) -> np.ndarray:
    return np.array([as_number(cell) for cell in cells.categories], np.float64)[cells.codes]


def whole_numbers(ids: pd.Index) -> pd.Index:
    """Ids less the ".0" that an export as floats gives them, unless others have real decimals."""
    if not ids.str.endswith(".0").any():
        return ids
    bare = ids.str.replace(r"^(0|-?[1-9]\d*)\.0$", r"\1", regex=True)
    return ids if bare.str.fullmatch(r"-?\d+\.\d+").any() else bare


def spelt_alike(ids: pd.Index) -> pd.Index:
    """The ids of one column, in which 1 and 1.0 are one id if both spellings are in use."""
    bare = whole_numbers(ids)
    return bare if bare is not ids and ids.str.fullmatch(r"-?\d+").any() else ids
