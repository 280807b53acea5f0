"""The one rollout: step a batch of learners through questions, carrying their state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch

from ktsim.data.sequences import Bank, Sequences, blocks, shards
from ktsim.models.base import Questions, State, Tracer, assign, on_device, select
from ktsim.threads import in_threads, streamed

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
    if (at_once := tracer.advance_at_once(state, sequences, cutoffs)) is not None:
        return at_once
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
    tracer, state = ask.tracer, ask.tracer.start(len(pretests))
    in_threads(
        lambda rows: advance(ask, select(state, rows), pretests.select(rows)),
        list(blocks(len(pretests), tracer.learners_per_block)),
        tracer.blocks_at_once,
    )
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
    size, threads = tracer.learners_per_block, tracer.blocks_at_once

    def draw(learners: slice) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for block in blocks((learners.stop - learners.start) * samples, size):
            row, sample = np.divmod(np.arange(block.start, block.stop), samples)
            learner = row + learners.start
            lengths = plans.lengths[learner % len(plans)]
            for part in shards(lengths, RESPONSES_PER_BLOCK):
                yield learner[part], sample[part], draw_cutoffs(feedback, rng, lengths[part].sum())

    def answer(primed: State, first: int, drawn: tuple[np.ndarray, ...]) -> Responses:
        learner, sample, cutoffs = drawn
        asked = plans.select(learner % len(plans))
        p = advance(ask, select(primed, learner - first), asked, cutoffs)
        return Responses(learner, sample, asked, p, (p > cutoffs).view(np.int8))

    for learners in blocks(len(pretests), size * threads):
        primed = condition(ask_pretest, pretests.select(learners))
        yield from streamed(partial(answer, primed, learners.start), draw(learners), threads)
