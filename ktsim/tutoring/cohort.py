"""The learners that episodes are drawn from: each between a pre-test and a post-test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from ktsim.data.reading.cells import as_id
from ktsim.data.sequences import Sequences, blocks, even_spread, tile
from ktsim.errors import KtsimError, listing
from ktsim.models.base import State, select
from ktsim.simulation.rollout import Asker, advance, condition, draw_cutoffs
from ktsim.tutoring.catalogue import Catalogue, draw_from
from ktsim.tutoring.truth import TrueLearners

MOST_LEARNERS = 2048
STRIDE = 60  # a long history yields a pre-test at each window of the evaluation protocol


@dataclass(frozen=True)
class Cohort:
    state: State  # after the pre-test
    learners: np.ndarray  # whose history each pre-test comes from
    questions: np.ndarray  # [learners, pre-test] -1 where the model has not seen the question
    answers: np.ndarray  # [learners, pre-test]
    outcomes: np.ndarray  # [wrong or right, learners, skills] counts of the pre-test
    targets: np.ndarray  # [learners, skills]
    posttest: np.ndarray  # [learners, post-test] items
    before: np.ndarray  # the expected score on the post-test, were it taken at once

    def __len__(self) -> int:
        return len(self.learners)


def enrol(
    ask: Asker,
    catalogue: Catalogue,
    log: pd.DataFrame | None,
    pretest: int,
    posttest: int,
    target_skills: Sequence[object] | None,
) -> Cohort:
    """Its chance is fixed, so that every simulator of a course gets the same tests."""
    rng = np.random.default_rng(0)
    pretests, state = (
        _simulated(ask, catalogue, pretest, rng) if log is None else _logged(ask, log, pretest)
    )
    items = pretests.items.reshape(len(pretests), pretest)
    outcomes = np.zeros((2, len(items), len(catalogue.skills) + 1), np.int16)
    np.add.at(
        outcomes,
        (pretests.answers[:, None], pretests.owners[:, None], pretests.bank.skills[pretests.items]),
        1,
    )
    outcomes = outcomes[..., 1:]

    targets = outcomes.sum(0) > 0
    if target_skills is not None:
        names = [as_id(skill) for skill in target_skills]
        if unknown := [name for name in names if name not in catalogue.skills[catalogue.teachable]]:
            raise KtsimError(
                f"No target skill {listing(unknown)}. The model has {listing(catalogue.skills)}."
            )
        targets[:] = catalogue.skills.isin(names)
    targets &= catalogue.teachable
    targets[~targets.any(1)] = catalogue.teachable

    exam = catalogue.items[catalogue.draw_questions(draw_from(targets, posttest, rng), rng)]
    questions = catalogue.of_item[pretests.bank.question[items]]
    return Cohort(
        state,
        pretests.learners,
        questions,
        pretests.answers.reshape(items.shape),
        outcomes,
        targets,
        exam,
        expected_scores(ask, state, exam),
    )


@torch.inference_mode()
def expected_scores(ask: Asker, state: State, exam: np.ndarray) -> np.ndarray:
    """The mean P(correct) over each learner's exam, which goes unanswered and teaches nothing."""
    means = []
    for rows in blocks(len(exam), ask.tracer.learners_per_block):
        block = select(state, rows)
        p = [ask.tracer.predict(block, ask(items)) for items in exam[rows].T.copy()]
        means.append(torch.stack(p).mean(0))
    return torch.cat(means).cpu().numpy().astype(np.float64)


def _logged(ask: Asker, log: pd.DataFrame, length: int) -> tuple[Sequences, State]:
    tracer = ask.tracer
    encoded = tracer.vocabulary.encode(log)
    histories = encoded.sequences
    starts, lengths = tile(histories.starts, histories.lengths, max(STRIDE, length))
    starts = starts[lengths >= length]
    if not len(starts) or not histories.bank.skills.any():
        raise KtsimError(
            f"No learner in the log has {length} answers on this model's course. Check the log, or "
            "lower pretest."
        )
    starts = even_spread(starts, MOST_LEARNERS)
    pretests = histories.cut(starts, length)
    if isinstance(tracer, TrueLearners):
        return pretests, tracer.recall(
            encoded, pretests.learners, starts - histories.starts[pretests.learners] + length
        )
    return pretests, condition(Asker(tracer, histories.bank), pretests)


def _simulated(
    ask: Asker, catalogue: Catalogue, length: int, rng: np.random.Generator
) -> tuple[Sequences, State]:
    """New learners answer random questions on a few skills each."""
    everything = np.broadcast_to(catalogue.teachable, (MOST_LEARNERS, len(catalogue.skills)))
    skills = draw_from(everything, -(-length // 5), rng).repeat(5, axis=1)[:, :length]
    items = catalogue.items[catalogue.draw_questions(skills, rng)].ravel()
    plans = Sequences(
        ask.bank,
        items,
        np.zeros(len(items), np.int8),
        np.arange(MOST_LEARNERS + 1) * length,
        np.arange(MOST_LEARNERS),
    )
    state, cutoffs = ask.tracer.start(MOST_LEARNERS), draw_cutoffs("sampled", rng, len(items))
    return replace(
        plans, answers=(advance(ask, state, plans, cutoffs) > cutoffs).view(np.int8)
    ), state
