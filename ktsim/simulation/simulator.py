"""A fitted model as users hold it: it takes and returns tables in their own ids."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from ktsim.checkpoint import Checkpoint
from ktsim.data.reading.log import Log, read
from ktsim.data.reading.tables import Source
from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Encoded
from ktsim.files import StrPath, refuse_overwriting, write_table
from ktsim.models.base import State
from ktsim.simulation import effects, insight
from ktsim.simulation.classroom import Asker, Feedback
from ktsim.simulation.generating import generated_log
from ktsim.simulation.learners import Learners, require_room
from ktsim.simulation.lookup import QuestionLookup
from ktsim.simulation.loop import condition
from ktsim.simulation.requests import (
    Pretest,
    QuestionList,
    read_pretest,
    read_request,
    report_unseen,
)
from ktsim.simulation.responses import ResponseTable
from ktsim.simulation.teaching import whole_log
from ktsim.tutoring.tutor import Policy, teach


class Simulator:
    """From `ktsim.fit` or `ktsim.load`.

    A table argument is a DataFrame or the path of a file, and `reading` the options of `read_log`.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        summary: dict[str, Any] | None = None,
        history: pd.DataFrame | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.tracer = checkpoint.tracer
        self.vocabulary = checkpoint.tracer.vocabulary
        self.summary = summary  # after `fit`: what was read, merged and dropped
        self.history = history  # after `fit`: the validation scores of each epoch

    def __repr__(self) -> str:
        return f"<{self.name} of {len(self.questions):,} questions and {len(self.skills):,} skills>"

    @property
    def name(self) -> str:
        return str(self.checkpoint.settings["model"]["name"])

    @property
    def questions(self) -> pd.Index:
        return self.vocabulary.questions

    @property
    def skills(self) -> pd.Index:
        return self.vocabulary.skills

    def save(self, path: StrPath) -> None:
        self.checkpoint.save(path)

    def parameters(self) -> dict[str, pd.DataFrame]:
        """The parameters of an interpretable model, as tables by name."""
        return self.tracer.tables()

    def predict(self, log: Source, **reading: Any) -> np.ndarray:
        """P(correct) *before* each answer, given the learner's earlier ones.

        One value for each row of a DataFrame, NaN where the row is no answer. For a file, one for
        each row that `read_log` returns.
        """
        table, encoded = self._read(log, may_be_empty=True, **reading)
        p = np.empty(len(table.frame))
        with torch.inference_mode():
            p[encoded.rows] = self.tracer(encoded.sequences).numpy()
        return table.spread(p, len(log)) if isinstance(log, pd.DataFrame) else p

    def simulate(
        self,
        pretest: Pretest,
        questions: QuestionList,
        samples: int = 1,
        seed: int = 0,
        feedback: Feedback = "sampled",
        ability: float = 0.0,
        **reading: Any,
    ) -> pd.DataFrame:
        """Each learner answers the questions `samples` times over, fed by their own answers.

        `pretest` is a table of answers, or a number of learners with none. `questions` is a table
        or a list of ids. `ability` shifts the class by that many standard deviations. In the
        result, `p_correct` is from *before* that row's answer.
        """
        request = read_request(self.tracer, pretest, questions, **reading)
        return ResponseTable(self.tracer, request, samples, seed, feedback, ability).whole()

    def simulate_to_file(
        self,
        output: StrPath,
        pretest: Pretest,
        questions: QuestionList,
        samples: int = 1,
        seed: int = 0,
        feedback: Feedback = "sampled",
        overwrite: bool = False,
        ability: float = 0.0,
        **reading: Any,
    ) -> int:
        """`simulate`, streamed to a .csv, .tsv or .parquet file. Returns how many responses."""
        refuse_overwriting(output, [pretest, questions, *reading.values()], overwrite)
        request = read_request(self.tracer, pretest, questions, **reading)
        table = ResponseTable(self.tracer, request, samples, seed, feedback, ability)
        write_table(output, table.in_parts())
        return table.size

    def teach(
        self,
        rule: Policy,
        pretest: Pretest = None,
        seed: int = 0,
        *,
        target_skills: list[Any] | None = None,
        budget: int | None = None,
        advisor: "Simulator | None" = None,
        gap: Any = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """The log that would result if a tutor chose the questions, after each learner's pre-test.

        `rule` is from `ktsim.tutoring.rules`, or a function of a `View`, which asks 20 questions
        unless `budget` says otherwise. `advisor` is its own model of the learner, by default this
        one, told only the answers. With a clock the log has times, which go on from the pre-test's.
        """
        given = read_pretest(self.vocabulary, pretest, **reading)
        return whole_log(teach(self.tracer, rule, given, seed, target_skills, budget, advisor, gap))

    def generate(self, learners: int, seed: int = 0) -> pd.DataFrame:
        """A log of whole new learners, under the tutor that the training log shows."""
        return whole_log(generated_log(self.checkpoint, learners, seed))

    def generate_to_file(
        self, output: StrPath, learners: int, seed: int = 0, overwrite: bool = False
    ) -> None:
        """`generate`, streamed to a .csv, .tsv or .parquet file."""
        refuse_overwriting(output, [], overwrite)
        write_table(output, generated_log(self.checkpoint, learners, seed))

    def start(
        self, pretest: Pretest = None, seed: int = 0, feedback: Feedback = "sampled", **reading: Any
    ) -> Learners:
        """One simulated learner for each learner in the pre-test, or this number of new ones."""
        if isinstance(pretest, int | np.integer):
            require_room(self.tracer, int(pretest))
        given = read_pretest(self.vocabulary, pretest, **reading)
        return Learners.after(self.checkpoint, self._lookup, given, seed, feedback)

    def restore(self, path: StrPath | bytes) -> Learners:
        """Learners as `save` or `to_bytes` left them, down to their next random number."""
        return Learners.load(self.checkpoint, self._lookup, path)

    def influence(self) -> pd.DataFrame:
        """How much a right rather than a wrong answer on each skill (row) raises the mastery of
        each skill (column) in a new learner."""
        return insight.influence(self.tracer)

    def practice_effects(
        self,
        skills: Sequence[Any] | None = None,
        practices: Sequence[int] = effects.PRACTICES,
        delays: Sequence[Any] | None = None,
        samples: int = effects.SAMPLES,
        seed: int = 0,
    ) -> pd.DataFrame:
        """How much a new learner gains on a skill's questions by practising it, against idling for
        as long: columns skill, practices, delay, gain, low, high.

        `low` and `high` bound a 90% interval, or are NaN if the model keeps no doubt about its
        parameters. `delays` come between practice and test, and need a clock.
        """
        return effects.practice_effects(self.tracer, skills, practices, delays, samples, seed)

    def mastered_at(self, log: Source, threshold: float = 0.95, **reading: Any) -> pd.DataFrame:
        """For each learner and practised skill, the first answer *after* which mastery was at
        least `threshold`: its `step` in the learner's log and its `opportunity` on the skill."""
        return insight.mastered_at(self.tracer, self._read(log, **reading)[1], threshold)

    def state_after(self, log: Encoded, windows: Sequences, ends: np.ndarray) -> State:
        """Learners of the log who have given these stretches of answers, which end at these steps
        of their histories. A fitted model knows them by those answers alone."""
        return condition(Asker(self.tracer, windows.bank), windows, np.random.default_rng(0))

    def _read(self, log: Source, **reading: Any) -> tuple[Log, Encoded]:
        table = read(log, **reading)
        table.report_changes()
        encoded = self.vocabulary.encode(table.frame)
        report_unseen(table.name, encoded.sequences.bank)
        return table, encoded

    @cached_property
    def _lookup(self) -> QuestionLookup:
        return QuestionLookup(self.tracer)
