"""Rollouts as the table that users get: learner, sample, step, question, p_correct, correct."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import FiniteFloat, InstanceOf
from tqdm import tqdm

from ktsim import limits
from ktsim.errors import Count, Seed, checked
from ktsim.models.base import Tracer
from ktsim.simulation.classroom import Feedback
from ktsim.simulation.requests import Request
from ktsim.simulation.rollout import Responses, rollouts

ROWS_PER_PART = 500_000


class ResponseTable:
    @checked
    def __init__(
        self,
        tracer: Tracer,
        request: InstanceOf[Request],
        samples: Count,
        seed: Seed,
        feedback: Feedback,
        ability: FiniteFloat,
    ) -> None:
        pretests, plans = request.pretests, request.plans
        sharing_a_plan = len(pretests.sequences) // len(plans.sequences)
        self.size = samples * sharing_a_plan * len(plans.sequences.items)
        limits.refuse_above(limits.RESPONSES_ON_DISK, self.size, "Responses", "Use fewer samples.")
        self._request = request
        rng = np.random.default_rng(seed)
        self._blocks = rollouts(
            tracer,
            pretests.sequences,
            plans.sequences,
            samples,
            feedback,
            rng,
            request.delays,
            ability,
        )

    @cached_property
    def _learners(self) -> pd.Categorical:
        """Not before the limits are checked: millions of ids take seconds."""
        ids = self._request.pretests.learners
        return pd.Categorical.from_codes(np.arange(len(ids)), ids)

    @cached_property
    def _questions(self) -> pd.Categorical:
        return pd.Categorical(self._request.plans.questions)

    def whole(self) -> pd.DataFrame:
        remedy = "Use simulate_to_file, or fewer samples."
        limits.refuse_above(limits.RESPONSES_IN_MEMORY, self.size, "Responses in memory", remedy)
        return self._table(self._blocks, self.size)

    def in_parts(self) -> Iterator[pd.DataFrame]:
        waiting, rows = [], 0
        with tqdm(
            total=self.size, unit=" responses", unit_scale=True, delay=1, mininterval=0.5
        ) as bar:
            for block in self._blocks:
                waiting.append(block)
                bar.update(len(block.p))
                if (rows := rows + len(block.p)) >= ROWS_PER_PART:
                    yield self._table(waiting, rows)
                    waiting, rows = [], 0
        if waiting:
            yield self._table(waiting, rows)

    def _table(self, blocks: Iterable[Responses], size: int) -> pd.DataFrame:
        learner, question = (
            np.empty(size, ids.codes.dtype) for ids in (self._learners, self._questions)
        )
        sample, step, correct = (np.empty(size, np.int32) for _ in range(3))
        p, end = np.empty(size, np.float32), 0
        for block in blocks:
            rows, lengths = slice(end, end := end + len(block.p)), block.asked.lengths
            learner[rows] = self._learners.codes[block.learner].repeat(lengths)
            sample[rows] = block.sample.astype(np.int32).repeat(lengths)
            question[rows] = self._questions.codes.take(block.asked.items)
            step[rows], p[rows], correct[rows] = block.asked.steps, block.p, block.correct
        columns = {
            "learner": pd.Categorical.from_codes(
                learner, dtype=self._learners.dtype, validate=False
            ),
            "sample": sample,
            "step": step,
            "question": pd.Categorical.from_codes(
                question, dtype=self._questions.dtype, validate=False
            ),
            "p_correct": p,
            "correct": correct,
        }
        return pd.DataFrame(columns, copy=False)
