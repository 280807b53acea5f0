"""Rollouts as the table that users get: learner, sample, step, question, p_correct, correct."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pydantic import InstanceOf
from tqdm import tqdm

from ktsim import limits
from ktsim.data.vocabulary import Encoded
from ktsim.errors import Count, Seed, checked
from ktsim.models.base import Tracer
from ktsim.simulation.rollout import Feedback, Responses, rollouts

ROWS_PER_PART = 500_000


class ResponseTable:
    @checked
    def __init__(
        self,
        tracer: Tracer,
        pretests: InstanceOf[Encoded],
        plans: InstanceOf[Encoded],
        samples: Count,
        seed: Seed,
        feedback: Feedback,
    ) -> None:
        self._learners = pd.CategoricalDtype(pretests.learners)
        self._questions = pd.Categorical(plans.questions)
        sharing_a_plan = len(pretests.sequences) // len(plans.sequences)
        self.size = samples * sharing_a_plan * len(plans.sequences.items)
        limits.refuse_above(limits.RESPONSES_ON_DISK, self.size, "Responses", "Use fewer samples.")
        rng = np.random.default_rng(seed)
        self._blocks = rollouts(tracer, pretests.sequences, plans.sequences, samples, feedback, rng)

    def whole(self) -> pd.DataFrame:
        remedy = "Use simulate_to_file, or fewer samples."
        limits.refuse_above(limits.RESPONSES_IN_MEMORY, self.size, "Responses in memory", remedy)
        return self._join([self._columns(block) for block in self._blocks])

    def in_parts(self) -> Iterator[pd.DataFrame]:
        waiting, rows = [], 0
        with tqdm(
            total=self.size, unit=" responses", unit_scale=True, delay=1, mininterval=0.5
        ) as bar:
            for block in self._blocks:
                waiting.append(self._columns(block))
                bar.update(len(block.p))
                if (rows := rows + len(block.p)) >= ROWS_PER_PART:
                    yield self._join(waiting)
                    waiting, rows = [], 0
        if waiting:
            yield self._join(waiting)

    def _columns(self, block: Responses) -> dict[str, np.ndarray]:
        lengths = block.asked.lengths
        return {
            "learner": block.learner.astype(np.int32).repeat(lengths),
            "sample": block.sample.astype(np.int32).repeat(lengths),
            "step": block.asked.steps.astype(np.int32),
            "question": self._questions.codes.take(block.asked.items),
            "p_correct": block.p,
            "correct": block.correct.astype(np.int32),
        }

    def _join(self, parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
        columns = {
            name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])
        }
        for name, ids in (("learner", self._learners), ("question", self._questions.dtype)):
            columns[name] = pd.Categorical.from_codes(columns[name], dtype=ids, validate=False)
        return pd.DataFrame(columns, copy=False)
