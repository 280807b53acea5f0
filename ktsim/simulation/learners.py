"""A class of simulated learners that is asked one question at a time."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim import limits
from ktsim.checkpoint import read_saved, write_saved
from ktsim.data.reading import cells
from ktsim.data.sequences import blocks
from ktsim.data.vocabulary import Encoded
from ktsim.errors import KtsimError, Seed, checked
from ktsim.files import StrPath
from ktsim.models.base import State, Tracer, on_device, select
from ktsim.simulation.requests import report_unseen, require_known
from ktsim.simulation.rollout import Asker, Feedback, condition, draw_cutoffs
from ktsim.threads import in_threads


class Tutor:
    """What all classes of one model share: its questions, ready to be asked by id."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.vocabulary = tracer, tracer.vocabulary
        self.ask = Asker(tracer, self.vocabulary.usual)
        self.numbers = {name: at for at, name in enumerate(self.vocabulary.questions.tolist(), 1)}

    def items(
        self, question: Any, skill: Any, count: int, must_know: bool
    ) -> tuple[Asker, np.ndarray]:
        """One item a learner, from one id for all or one id each."""
        if skill is None and isinstance(question, (str, int)) and str(question) in self.numbers:
            return self.ask, np.array(self.numbers[str(question)], np.int32).repeat(count)
        if skill is None:
            codes, ids = cells.distinct_cells(pd.Series(_each(question, count, "question")))
            numbers = np.array(
                [self.numbers.get(cells.as_id(name), 0) for name in [*ids.tolist(), ""]], np.int32
            )[codes]
            if numbers.all():
                return self.ask, numbers
        table = pd.DataFrame(
            {
                name: cells.as_ids(pd.Series(_each(value, count, name)))
                for name, value in (("question", question), ("skill", skill))
            }
        )
        items, ids, bank = self.vocabulary.number_rows(table)
        if must_know:
            require_known("The request", bank, ids)
        report_unseen("The request", bank)
        return Asker(self.tracer, bank), items

    def require_room(self, learners: int) -> None:
        limits.refuse_above(
            limits.STATE_BYTES // self.tracer.bytes_per_learner,
            learners,
            "Learners at once",
            "Use simulate, which works in blocks.",
        )

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(
            "\0".join([*self.vocabulary.questions, *self.vocabulary.skills]).encode()
        )
        for weight in self.tracer.state_dict().values():
            digest.update(weight.cpu().numpy().tobytes())
        return digest.hexdigest()


@dataclass(repr=False, eq=False)
class Learners:
    """From `Simulator.start`. Results are in the order of `ids`.

    A `question` is one id for all learners, or one id each. `skill`, given likewise, stands in for
    a question that the model has not seen.
    """

    ids: pd.Index
    feedback: Feedback
    _tutor: Tutor
    _state: State
    _rng: np.random.Generator

    @staticmethod
    @checked
    def after(
        tutor: Tutor, pretest: InstanceOf[Encoded], seed: Seed, feedback: Feedback
    ) -> "Learners":
        tutor.require_room(len(pretest.learners))
        state = condition(Asker(tutor.tracer, pretest.sequences.bank), pretest.sequences)
        return Learners(
            pretest.learners.rename("learner"), feedback, tutor, state, np.random.default_rng(seed)
        )

    def __post_init__(self) -> None:
        self._count = len(self.ids)
        self._blocks = list(blocks(self._count, self._tutor.tracer.learners_per_block))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{len(self):,} simulated learners>"

    def p_correct(self, question: Any, skill: Any = None) -> np.ndarray:
        """Each learner's chance of a right answer, were this asked next. Changes nothing."""
        ask, items = self._tutor.items(question, skill, self._count, must_know=True)
        return self._step(ask.tracer.predict, ask, items).astype(float)

    def answer(self, question: Any, skill: Any = None) -> np.ndarray:
        """Simulate an answer (1 or 0) from each learner, who then moves on."""
        ask, items = self._tutor.items(question, skill, self._count, must_know=True)
        cutoffs = draw_cutoffs(self.feedback, self._rng, self._count)
        p = self._step(ask.tracer.respond, ask, items, on_device(cutoffs, ask.device))
        return (p > cutoffs).astype(int)

    def observe(self, question: Any, correct: Any, skill: Any = None) -> None:
        """Take in a real answer from each learner (one for all, or one each), and move on."""
        given = _each(correct, len(self), "answer")
        if (bad := (given != 0) & (given != 1)).any():
            raise KtsimError(f"An answer is 1 or 0, not {given[bad].tolist()[0]!r}.")
        ask, items = self._tutor.items(question, skill, self._count, must_know=False)
        self._step(ask.tracer.observe, ask, items, on_device(given.astype(np.int8), ask.device))

    def mastery(self) -> pd.DataFrame:
        """Learners by skills, *after* all answers so far.

        For the Bayesian models this is P(the skill is known), which guesses and slips keep apart
        from P(correct). Others have no such state, and give P(correct) on a typical question.
        """
        tracer = self._tutor.tracer
        values = torch.cat(self._in_blocks(lambda state, _: tracer.mastery(state))).cpu().numpy()
        return pd.DataFrame(
            values.astype(float), self.ids, tracer.vocabulary.skills.rename("skill")
        )

    @checked
    def fork(self, seed: Seed | None = None) -> "Learners":
        """An independent copy. Without a new seed it meets the same luck, so that any difference
        between the two comes from the questions."""
        rng = copy.deepcopy(self._rng) if seed is None else np.random.default_rng(seed)
        return Learners(
            self.ids, self.feedback, self._tutor, select(self._state, np.arange(len(self))), rng
        )

    def save(self, path: StrPath) -> None:
        """For `Simulator.restore`, with the same model."""
        content = {
            "model": self._tutor.fingerprint,
            "ids": self.ids.tolist(),
            "feedback": self.feedback,
            "state": {name: tensor.cpu() for name, tensor in self._state.items()},
            "generator": json.dumps(self._rng.bit_generator.state),
        }
        write_saved(path, "learners file", content)

    @classmethod
    def load(cls, tutor: Tutor, path: StrPath) -> Self:
        content = read_saved(path, "learners file")
        if content["model"] != tutor.fingerprint:
            raise KtsimError(f"{path} holds learners of another model. Restore them with that one.")
        rng = np.random.default_rng(0)
        rng.bit_generator.state = json.loads(content["generator"])
        state = {
            name: content["state"][name].to(like.device)
            for name, like in tutor.tracer.start(1).items()
        }
        return cls(
            pd.Index(content["ids"], dtype="str", name="learner"),
            content["feedback"],
            tutor,
            state,
            rng,
        )

    def _step(self, step: Callable[..., Any], ask: Asker, items: np.ndarray, *given: Tensor) -> Any:
        """Call one of the model's steps for all learners, and return its result as an array."""
        if len(self._blocks) == 1:  # with few learners, every call spared shows
            with torch.inference_mode():
                result = step(self._state, ask(items), *given)
        else:
            parts = self._in_blocks(
                lambda state, rows: step(state, ask(items[rows]), *(each[rows] for each in given))
            )
            result = None if parts[0] is None else torch.cat(parts)
        return None if result is None else (result if result.is_cpu else result.cpu()).numpy()

    def _in_blocks(self, work: Callable[[State, slice], Any]) -> list[Any]:
        @torch.inference_mode()
        def on_block(rows: slice) -> Any:
            return work(select(self._state, rows), rows)

        return in_threads(on_block, self._blocks, self._tutor.tracer.blocks_at_once)


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or np.ndim(value) == 0


def _each(value: Any, count: int, what: str) -> np.ndarray:
    if _is_single(value):
        return np.full(count, value, object)
    values = value if isinstance(value, np.ndarray) else np.array(value, object)
    if values.shape != (count,):
        raise KtsimError(
            f"Give one {what} for all learners, or one for each of the {count:,}; not "
            f"{len(values):,}."
        )
    return values
