"""How a command ends when it cannot finish: a short message, and a status that says so."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from ktsim import slurm
from ktsim.errors import KtsimError, is_out_of_memory


class Terminated(SystemExit):
    """By SIGTERM, with the status that a shell gives for it."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextmanager
def short_errors() -> Iterator[None]:
    """Only a fault of the program itself gets a traceback."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        sys.exit(f"Error: {message}")


def explain(error: Exception) -> str | None:
    """For an error that the user can do something about."""
    if isinstance(error, KtsimError):
        return str(error)
    if isinstance(error, HydraException | OmegaConfBaseException):
        return _explain_setting(error)
    if is_out_of_memory(error):
        return "out of memory. Use fewer learners, samples or questions."
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return (
            f"{place}{error.strerror}. Check the place and the room on its disk. A run's folder "
            "is chosen with hydra.run.dir=, and a sweep's with hydra.sweep.dir=."
        )
    return None


@contextmanager
def orderly_signals() -> Iterator[None]:
    """SIGTERM unwinds the command, as Ctrl-C does. In a Slurm job, SIGUSR1 asks for a requeue."""
    usual_hook = sys.unraisablehook

    def terminate(*_: Any) -> None:
        raise Terminated

    def on_lost_error(lost: Any) -> None:
        # Python drops an error that is raised in a callback from C, as while Numba compiles.
        if lost.exc_type is Terminated:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            usual_hook(lost)

    handlers = {signal.SIGTERM: terminate}
    if slurm.job_id():
        handlers[signal.SIGUSR1] = lambda *_: slurm.requeue()
    with ExitStack() as undo:
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        undo.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = on_lost_error
        yield


def _explain_setting(error: Exception) -> str:
    message = str(error).partition("Config search path")[0].partition("    full_key")[0].strip()
    if "OverrideParse" in type(error).__name__ or "Ambiguous value" in message:
        message = message.partition("\n")[0]
        return (
            f"{message}\nPut a value with a comma, bracket, = or accent in two quotes, as in "
            "\"dataset.path='a (1).csv'\". To sweep over values, add -m."
        )
    return message.partition("\nTo append")[0] + (
        "\nSee --help for the settings." if "\nTo append" in message else ""
    )
