"""Many rollouts of fixed lists, block by block in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ktsim.arrays import CPU
from ktsim.data.sequences import Sequences, blocks, shards
from ktsim.models.base import DEVICE_WIDENING, State, Tracer, select
from ktsim.simulation.classroom import Asker, Classroom, Feedback, draw_cutoffs
from ktsim.simulation.loop import condition, follow, take_in
from ktsim.threads import streamed

RESPONSES_PER_BLOCK = 1_000_000


@dataclass(frozen=True)
class Responses:
    """Rollouts, one after another: by learner, then by sample."""

    learner: np.ndarray  # [rollouts]
    sample: np.ndarray  # [rollouts]
    asked: Sequences  # one sequence a rollout
    p: np.ndarray  # [responses] P(correct) before each answer
    correct: np.ndarray  # [responses]


@dataclass(frozen=True)
class _Drawn:
    """All the chance of some rollouts."""

    learner: np.ndarray
    sample: np.ndarray
    cutoffs: np.ndarray
    worlds: np.ndarray
    traits: State | None


def rollouts(
    tracer: Tracer,
    pretests: Sequences,
    plans: Sequences,
    samples: int,
    feedback: Feedback,
    rng: np.random.Generator,
    delays: np.ndarray | None = None,
    ability: float = 0.0,
) -> Iterator[Responses]:
    """Simulate each learner's plan, or a single plan for all, `delays` seconds after the pre-test.

    The samples of a learner share the work of the pre-test, unless the model draws traits. Random
    numbers are drawn outside the threads, in the order of the output.
    """
    tracer = tracer.sized_for(pretests, plans)
    ask_pretest = Asker(tracer, pretests.bank)
    ask = ask_pretest if plans.bank is pretests.bank else Asker(tracer, plans.bank)
    size, threads = tracer.learners_per_block, tracer.blocks_at_once
    most_responses = RESPONSES_PER_BLOCK * (1 if tracer.device == CPU else DEVICE_WIDENING)
    for_traits, for_worlds = rng.spawn(2)

    def draw(learners: slice) -> Iterator[_Drawn]:
        for block in blocks((learners.stop - learners.start) * samples, size):
            row, sample = np.divmod(np.arange(block.start, block.stop), samples)
            learner = row + learners.start
            lengths = plans.lengths[learner % len(plans)]
            for part in shards(lengths, most_responses):
                count = part.stop - part.start
                yield _Drawn(
                    learner[part],
                    sample[part],
                    draw_cutoffs(feedback, rng, lengths[part].sum()),
                    for_worlds.random(count) * tracer.worlds,
                    tracer.start(count, for_traits) if tracer.draws_traits else None,
                )

    @torch.inference_mode()
    def answer(primed: State, first: int, drawn: _Drawn) -> Responses:
        if drawn.traits is None:
            state = select(primed, drawn.learner - first)
        else:
            state = take_in(ask_pretest, drawn.traits, pretests.select(drawn.learner))
        room, asked = Classroom(ask, state), plans.select(drawn.learner % len(plans))
        if tracer.worlds > 1 and feedback == "sampled":
            room.assume(drawn.worlds)
        if ability:
            room.shift_ability(np.full(room.size, ability))
        if delays is not None:
            room.wait(delays[drawn.learner])
        answers = follow(ask, state, asked, drawn.cutoffs)
        return Responses(drawn.learner, drawn.sample, asked, *answers)

    for learners in blocks(len(pretests), size * threads):
        shared = not tracer.draws_traits
        primed = condition(ask_pretest, pretests.select(learners), for_traits) if shared else {}
        yield from streamed(partial(answer, primed, learners.start), draw(learners), threads)
