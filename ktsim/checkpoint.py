"""The checkpoint: everything that a simulator needs, as tensors and plain values only."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ktsim.config import Settings
from ktsim.data.clock import Clock
from ktsim.data.sequences import Bank
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import KtsimError, is_out_of_memory
from ktsim.files import StrPath, as_path, atomic
from ktsim.fingerprint import fingerprint_of
from ktsim.habits.kept import KeptHabits
from ktsim.migration import from_format_1
from ktsim.models.base import Tracer
from ktsim.registry import build_tracer, family_named, name_of
from ktsim.split_file import learners_beside

FORMAT_VERSION = 2
# The other settings are about the machine and the user: where it ran, and who tracked it.
SAVED_SETTINGS = ("model", "dataset", "split", "seed", "task", "early_stopping", "closed_loop")


@dataclass(frozen=True)
class Checkpoint:
    tracer: Tracer
    settings: Settings
    fitted_on: pd.Index | Callable[[], pd.Index | None] | None = None  # learners, or their reader
    former_fingerprint: str | None = None  # from before a migration changed the weights
    habits: KeptHabits | None = None  # of the training log's tutor

    @cached_property
    def fitted_learners(self) -> pd.Index | None:
        """Never saved. Known after a fit, or from the split.csv beside the file; else None."""
        return self.fitted_on() if callable(self.fitted_on) else self.fitted_on

    @cached_property
    def fingerprint(self) -> str:
        words = self.tracer.vocabulary
        return self.former_fingerprint or fingerprint_of(
            words.questions.tolist(), words.skills.tolist(), self.tracer.state_dict()
        )

    def save(self, path: StrPath) -> None:
        vocabulary = self.tracer.vocabulary
        arrays = {
            "item_question": vocabulary.bank.question,
            "item_skills": vocabulary.bank.skills,
            "attempts": vocabulary.attempts,
            "rights": vocabulary.rights,
        }
        content = {
            "model": name_of(type(self.tracer)),
            "fingerprint": self.former_fingerprint,
            "config": _without_paths(self.settings),
            "vocabulary": {
                "questions": vocabulary.questions.tolist(),
                "skills": vocabulary.skills.tolist(),
                "clock": vocabulary.clock and asdict(vocabulary.clock),
                **{name: torch.tensor(array) for name, array in arrays.items()},
            },
            "habits": self.habits and self.habits.to_plain(),
            "weights": {name: value.cpu() for name, value in self.tracer.state_dict().items()},
        }
        write_saved(path, "checkpoint", content)

    @classmethod
    def load(cls, path: StrPath) -> "Checkpoint":
        path = as_path(path)
        learners, content = learners_beside(path), read_saved(path, "checkpoint")
        with undamaged(path):
            name = str(content["model"])
        # This imports the model's code, whose faults are not the file's.
        if (family := family_named(name)) is None:
            raise KtsimError(
                f"{path} holds the model {name!r:.100}, which ktsim does not know. Install the "
                "package that registers it, or import its class before loading."
            )
        with undamaged(path):
            words, settings = content["vocabulary"], content["config"]
            vocabulary = Vocabulary(
                pd.Index(words["questions"], dtype="str"),
                pd.Index(words["skills"], dtype="str"),
                Bank(words["item_question"].numpy(), words["item_skills"].numpy()),
                words["attempts"].numpy(),
                words["rights"].numpy(),
                words["clock"] and Clock(**words["clock"]),
            )
            fingerprint = content["fingerprint"]
            habits = content["habits"] and KeptHabits.from_plain(content["habits"])
            with torch.random.fork_rng(devices=[]):
                tracer = build_tracer(family, settings["model"], vocabulary)
            tracer.load_state_dict(content["weights"])
        return cls(tracer.eval(), settings, learners, fingerprint, habits)


def save_plain(path: StrPath, content: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # A failed write makes torch fail again as it closes the archive, which hides the cause.
            raise error.__context__ or error from None


def write_saved(path: StrPath, kind: str, content: dict[str, Any]) -> None:
    """Save a model or learners. Only a file of the same kind is ever replaced."""
    if (path := as_path(path)).exists():
        try:
            read_saved(path, kind)
        except KtsimError:
            raise KtsimError(
                f"{path} exists and is no ktsim {kind}. Choose another name."
            ) from None
    save_plain(path, _labelled(kind, content))


def saved_bytes(kind: str, content: dict[str, Any]) -> bytes:
    """What `write_saved` would put in a file."""
    torch.save(_labelled(kind, content), buffer := io.BytesIO())
    return buffer.getvalue()


def read_saved(source: StrPath | bytes, kind: str) -> dict[str, Any]:
    path = "The data" if isinstance(source, bytes) else as_path(source)
    content = None
    saved = source if isinstance(source, bytes) else _archive_at(Path(path))
    try:
        # torch does not check the archive's checksums, and a flipped bit would go unnoticed.
        with (
            zipfile.ZipFile(io.BytesIO(saved)) as archive,
            warnings.catch_warnings(action="ignore"),
        ):
            if archive.testzip() is None:
                content = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
    except (
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        if is_out_of_memory(error):
            raise
    if not isinstance(content, dict) or content.get("ktsim") != kind:
        raise KtsimError(
            f"{path} is no ktsim {kind}, or is damaged. Give a file that ktsim saved as one."
        )
    if content.get("format_version") == 1:
        with undamaged(path):
            content = from_format_1(content)
    if content.get("format_version") != FORMAT_VERSION:
        raise KtsimError(
            f"{path} has format {content.get('format_version')}, and this ktsim reads format "
            f"{FORMAT_VERSION}. Upgrade ktsim."
        )
    return content


def _labelled(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"ktsim": kind, "format_version": FORMAT_VERSION, **content}


def _archive_at(path: Path) -> bytes:
    try:
        if not path.is_file():
            hint = f"Did you mean {path / 'model.ckpt'}?" if path.is_dir() else "Check the path."
            raise KtsimError(f"{path}: no such file. {hint}")
        with path.open("rb") as file:
            return path.read_bytes() if zipfile.is_zipfile(file) else b""
    except OSError as error:
        raise KtsimError(f"Cannot read {path}: {error.strerror}. Check who may read it.") from None


def _without_paths(settings: Settings) -> Settings:
    saved = {name: settings[name] for name in SAVED_SETTINGS if name in settings}
    if (saved["dataset"] or {}).get("name") == "file":
        saved["dataset"] = {"name": "file"}
    saved["model"] = {name: value for name, value in saved["model"].items() if name != "_target_"}
    if "prerequisites" in saved["model"]:  # the graph itself is among the weights
        saved["model"]["prerequisites"] = None
    return saved


@contextmanager
def undamaged(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise KtsimError(
            f"{path} is damaged ({error!r:.100}). Copy it again, or train anew."
        ) from None
