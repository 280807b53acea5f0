"""The one error that users see, and the checks of settings that raise it."""

import functools
import inspect
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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

_group: ContextVar[str | None] = ContextVar("group", default=None)


class KtsimError(ValueError):
    """Bad input or a bad setting. The message names the place and the remedy."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so in a RuntimeError."""
    said = re.search("can't allocate memory|out of memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message."""
    quoted = [repr(str(value)[:60]) for value in values]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


@contextmanager
def settings_under(group: str) -> Iterator[None]:
    """Within this block, advice spells reading options as a command's `group.name=value`."""
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def setting(name: str, value: object) -> str:
    """A reading option, such as `columns.time`, as the user would type it where they stand."""
    if (group := _group.get()) is None:
        name, _, key = name.partition(".")
        return f"{name}={ {key: value} if key else value!r}"
    text = "false" if value is None else str(value)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return f"{group}.{name}={text}"
    # Hydra needs quotes of its own, inside those of the shell.
    override = "{}.{}='{}'".format(group, name, text.replace("'", "\\'"))
    return shlex.quote(override) if re.search(r'["$`!\\]', text) else f'"{override}"'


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
