"""A fitted model as users hold it: it takes and returns tables in their own ids."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from ktsim import limits
from ktsim.checkpoint import Checkpoint
from ktsim.data.reading.log import read
from ktsim.data.reading.tables import Source
from ktsim.errors import Count, Seed, checked
from ktsim.files import StrPath, refuse_overwriting, write_table
from ktsim.simulation import insight
from ktsim.simulation.learners import Learners, Tutor
from ktsim.simulation.requests import (
    Pretest,
    QuestionList,
    read_pretest,
    read_request,
    report_unseen,
)
from ktsim.simulation.rollout import Feedback, Responses, rollouts

ROWS_PER_WRITE = 500_000


class Simulator:
    """From `ktsim.fit` or `ktsim.load`. A table argument is a DataFrame or the path of a file."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        summary: dict[str, Any] | None = None,
        history: pd.DataFrame | None = None,
    ) -> None:
        self.checkpoint, self.tracer, self.vocabulary = (
            checkpoint,
            checkpoint.tracer,
            checkpoint.tracer.vocabulary,
        )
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

    def predict(self, log: Source) -> np.ndarray:
        """P(correct) *before* each answer, given the learner's earlier ones.

        One value for each row of a DataFrame, NaN where the row is no answer. For a file, one for
        each row that `read_log` returns.
        """
        table = read(log, may_be_empty=True)
        encoded = self.vocabulary.encode(table.frame)
        report_unseen(table.name, encoded.sequences.bank)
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
    ) -> pd.DataFrame:
        """Each learner answers the questions `samples` times over, fed by their own answers.

        `pretest` is a table of answers, or a number of learners with none. `questions` is a table
        or a list of ids. In the result, `p_correct` is from *before* that row's answer.
        """
        request = _Request(
            self,
            *read_request(self.vocabulary, pretest, questions),
            samples=samples,
            seed=seed,
            feedback=feedback,
        )
        limits.refuse_above(
            limits.RESPONSES_IN_MEMORY,
            request.size,
            "Responses in memory",
            "Use simulate_to_file, or fewer samples.",
        )
        return request.table(list(request.blocks()))

    def simulate_to_file(
        self,
        output: StrPath,
        pretest: Pretest,
        questions: QuestionList,
        samples: int = 1,
        seed: int = 0,
        feedback: Feedback = "sampled",
        overwrite: bool = False,
        **reading: Any,
    ) -> int:
        """`simulate`, streamed to a .csv, .tsv or .parquet file. Returns how many responses."""
        refuse_overwriting(output, [pretest, questions], overwrite)
        request = _Request(
            self,
            *read_request(self.vocabulary, pretest, questions, **reading),
            samples=samples,
            seed=seed,
            feedback=feedback,
        )
        limits.refuse_above(
            limits.RESPONSES_ON_DISK, request.size, "Responses", "Use fewer samples."
        )
        write_table(output, request.parts())
        return request.size

    def start(
        self, pretest: Pretest = None, seed: int = 0, feedback: Feedback = "sampled"
    ) -> Learners:
        """One simulated learner for each learner in the pre-test, or this number of new ones."""
        if isinstance(pretest, int):
            self._tutor.require_room(pretest)
        return Learners.after(
            self._tutor, read_pretest(self.vocabulary, pretest), seed=seed, feedback=feedback
        )

    def restore(self, path: StrPath) -> Learners:
        """Learners as `Learners.save` left them, down to their next random number."""
        return Learners.load(self._tutor, path)

    def influence(self) -> pd.DataFrame:
        """How much a right rather than a wrong answer on each skill (row) raises the mastery of
        each skill (column) in a new learner."""
        return insight.influence(self.tracer)

    def mastered_at(self, log: Source, threshold: float = 0.95) -> pd.DataFrame:
        """For each learner and practised skill, the first answer *after* which mastery was at
        least `threshold`: its `step` in the learner's log and its `opportunity` on the skill."""
        return insight.mastered_at(
            self.tracer, self.vocabulary.encode(read(log).frame), threshold=threshold
        )

    @cached_property
    def _tutor(self) -> Tutor:
        return Tutor(self.tracer)


class _Request:
    @checked
    def __init__(
        self,
        simulator: Any,
        pretests: Any,
        plans: Any,
        *,
        samples: Count,
        seed: Seed,
        feedback: Feedback,
    ) -> None:
        self.learners, self.samples = pretests.learners, samples
        self.codes, self.questions = pd.factorize(plans.questions)
        self.size = (
            samples * len(plans.sequences.items) * (len(self.learners) // len(plans.sequences))
        )
        rng = np.random.default_rng(seed)
        self.blocks = lambda: rollouts(
            simulator.tracer, pretests.sequences, plans.sequences, samples, feedback, rng
        )

    def table(self, blocks: list[Responses]) -> pd.DataFrame:
        def join(values: Iterator[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(values))

        lengths = join(block.asked.lengths for block in blocks)
        learner = pd.Categorical.from_codes(join(block.learner for block in blocks), self.learners)
        question = pd.Categorical.from_codes(self.codes, self.questions)
        columns = {
            "learner": learner.repeat(lengths),
            "sample": join(block.sample for block in blocks).astype(np.int32).repeat(lengths),
            "step": join(block.asked.steps.astype(np.int32) for block in blocks),
            "question": pd.Categorical.from_codes(
                join(question.codes.take(block.asked.items) for block in blocks),
                dtype=question.dtype,
                validate=False,
            ),
            "p_correct": join(block.p for block in blocks),
            "correct": join(block.correct for block in blocks).astype(np.int32),
        }
        return pd.DataFrame(columns, copy=False)

    def parts(self) -> Iterator[pd.DataFrame]:
        waiting: list[Responses] = []
        with tqdm(total=self.size, unit=" responses", unit_scale=True, delay=1) as bar:
            for block in self.blocks():
                waiting.append(block)
                bar.update(len(block.p))
                if sum(len(block.p) for block in waiting) >= ROWS_PER_WRITE:
                    yield self.table(waiting)
                    waiting = []
        if waiting:
            yield self.table(waiting)
