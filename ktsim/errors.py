"""The one error that users see, and the checks of settings that raise it."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, ParamSpec, TypeVar

import pydantic
from pydantic import Field

Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class KtsimError(ValueError):
    """Bad input or a bad setting. The message names the place and the remedy."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    quoted = [repr(str(value)[:60]) for value in values]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hold a function's arguments, which come from users' settings, to their annotations."""
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, defer_build=True)
    validated = pydantic.validate_call(config=config)(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return validated(*args, **kwargs)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            name, *path = fault["loc"]
            if isinstance(name, int):
                name = list(inspect.signature(function).parameters)[name]
            place = ".".join([name, *(part for part in map(str, path) if part.isidentifier())])
            given = "" if fault["type"].startswith("missing") else f"={fault['input']!r:.80}"
            raise KtsimError(f"Bad setting {place}{given}: {fault['msg']}.") from None

    return call
