"""The one rollout: step a batch of learners through questions, carrying their state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ktsim.data.sequences import Bank, Sequences, shards
from ktsim.models.base import Questions, State, Tracer, assign, on_device, select

Feedback = Literal["sampled", "threshold"]

LARGEST_DESCRIBED_BANK = 20_000
RESPONSES_PER_BLOCK = 1_000_000


class Asker:
    """Turns items of a bank into `Questions`. A small bank is described once, for all steps."""

    def __init__(self, tracer: Tracer, bank: Bank) -> None:
        self.tracer, self.bank, self.device = tracer, bank, tracer.device
        with torch.inference_mode():
            self.table = tracer.describe(bank) if len(bank) <= LARGEST_DESCRIBED_BANK else None

    def __call__(self, items: np.ndarray) -> Questions:
        if self.table is None:
            return self.tracer.ask(self.bank, items)
        return Questions(self.bank, self.table, items, self.device)


def draw_cutoffs(feedback: Feedback, rng: np.random.Generator, count: int) -> np.ndarray:
    """An answer is right if its probability is above its cutoff."""
    if feedback == "threshold":
        return np.full(count, 0.5, np.float32)
    return rng.random(count, np.float32)


@torch.inference_mode()
def advance(
    ask: Asker, state: State, sequences: Sequences, cutoffs: np.ndarray | None = None
) -> np.ndarray:
    """Move each learner through their sequence, in place.

    With cutoffs the learners answer for themselves, and P(correct) at each step is returned.
    Without, they take in the sequences' own answers.
    """
    tracer, lengths = ask.tracer, sequences.lengths
    # Longest first, so that the learners who are still answering are always the first rows.
    order = np.argsort(-lengths, kind="stable") if (np.diff(lengths) > 0).any() else None
    rows, starts = (
        (state, sequences.starts)
        if order is None
        else (select(state, order), sequences.starts[order])
    )
    active = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    at = np.concatenate([starts[:0], *(starts[:count] + step for step, count in enumerate(active))])

    items = sequences.items[at]
    given = on_device((sequences.answers if cutoffs is None else cutoffs)[at], ask.device)
    p, begin, size = [given[:0].float()], 0, len(lengths)
    answering = rows
    for count in active.tolist():
        if count < size:
            answering, size = select(rows, slice(count)), count
        step = slice(begin, begin := begin + count)
        if cutoffs is None:
            tracer.observe(answering, ask(items[step]), given[step])
        else:
            p.append(tracer.respond(answering, ask(items[step]), given[step]))
    if order is not None:
        assign(state, order, rows)
    result = np.empty(0 if cutoffs is None else len(at), np.float32)
    result[at[: len(result)]] = torch.cat(p).cpu().numpy()
    return result


@torch.inference_mode()
def condition(ask: Asker, pretests: Sequences) -> State:
    """The state of learners who have given these answers."""
    state, size = ask.tracer.start(len(pretests)), ask.tracer.learners_per_block
    for begin in range(0, len(pretests), size):
        block = slice(begin, begin + size)
        advance(ask, select(state, block), pretests.select(block))
    return state


@dataclass(frozen=True)
class Responses:
    """Rollouts, one after another: by learner, then by sample."""

    learner: np.ndarray  # [rollouts]
    sample: np.ndarray  # [rollouts]
    asked: Sequences  # one sequence a rollout
    p: np.ndarray  # [responses] P(correct) before each answer
    correct: np.ndarray  # [responses]


def rollouts(
    tracer: Tracer,
    pretests: Sequences,
    plans: Sequences,
    samples: int,
    feedback: Feedback,
    rng: np.random.Generator,
) -> Iterator[Responses]:
    """Simulate each learner's plan, or a single plan for all, block by block in bounded memory.

    The samples of a learner share the work of the pre-test. Random numbers are drawn in the order
    of the output, so the size of the blocks does not change the result.
    """
    ask_pretest = Asker(tracer, pretests.bank)
    ask = ask_pretest if plans.bank is pretests.bank else Asker(tracer, plans.bank)
    size = tracer.learners_per_block
    for first in range(0, len(pretests), size):
        learners = np.arange(first, min(first + size, len(pretests)))
        primed = condition(ask_pretest, pretests.select(learners))
        for begin in range(0, len(learners) * samples, size):
            row, sample = np.divmod(
                np.arange(begin, min(begin + size, len(learners) * samples)), samples
            )
            plan = learners[row] % len(plans)
            for part in shards(plans.lengths[plan], RESPONSES_PER_BLOCK):
                asked = plans.select(plan[part])
                cutoffs = draw_cutoffs(feedback, rng, len(asked.items))
                p = advance(ask, select(primed, row[part]), asked, cutoffs)
                yield Responses(
                    learners[row[part]], sample[part], asked, p, (p > cutoffs).view(np.int8)
                )
