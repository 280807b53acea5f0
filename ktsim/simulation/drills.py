"""What a drill does for new learners, measured against the same learners left idle.

A plain mean over rollouts would need thousands of them for each set of parameters. So scores are
mean probabilities, every set meets the same luck, and what luck remains is regressed out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ktsim.data.sequences import blocks
from ktsim.models.base import State, Tracer, select
from ktsim.simulation.classroom import Asker, Choice, Classroom, idle_time

BEST_ESTIMATE = -1  # in place of a world
EXAM = 2  # questions for each rollout; between them, the rollouts take all
FEWEST_IN_A_WORLD = 8  # rollouts
# Luck is summed twice: all of it, and with each earlier answer counting for less.
LUCK_KEPT = np.array([1.0, 0.7])

# After how many practices there are tests, and with what delays in seconds. Both must be rising.
Tests = Mapping[int, Sequence[float]]


@dataclass(frozen=True)
class Drill:
    """Both are questions, by their numbers in the vocabulary."""

    practised: np.ndarray  # in turn, in an order of each learner's own
    examined: np.ndarray


def gains(
    tracer: Tracer, drills: Sequence[Drill], tests: Tests, samples: int, seed: int
) -> np.ndarray:
    """[worlds, drills, tests]"""
    trial = _Trial(Asker(tracer, tracer.vocabulary.usual), drills, tests, seed)
    best = trial.run([BEST_ESTIMATE], samples)
    if tracer.worlds == 1:
        return best
    # A world's difference from the best estimate takes far fewer rollouts to see.
    few = max(2 * samples // tracer.worlds, FEWEST_IN_A_WORLD)
    return best + trial.run(range(tracer.worlds), few) - trial.run([BEST_ESTIMATE], few)


@dataclass(frozen=True)
class _Trial:
    ask: Asker
    drills: Sequence[Drill]
    tests: Tests
    seed: int

    @torch.inference_mode()
    def run(self, worlds: Sequence[int], samples: int) -> np.ndarray:
        """A group of `samples` rollouts for each drill in each world, a few groups at a time."""
        tracer, rng = self.ask.tracer, np.random.default_rng(self.seed)
        learners, steps = tracer.start(samples, rng), max(self.tests)
        # Each step's cutoffs are evenly spread, so no step is lucky as a whole.
        ranks = rng.permuted(np.tile(np.arange(samples), (steps, 1)), axis=1)
        cutoffs = ((ranks + rng.random(ranks.shape)) / samples).astype(np.float32)
        drill, world = np.divmod(np.arange(len(self.drills) * len(worlds)), len(worlds))
        at_once = max(1, 4 * tracer.learners_per_block * tracer.blocks_at_once // samples)
        parts = []
        for groups in blocks(len(drill), at_once):
            count = groups.stop - groups.start
            state = select(learners, np.tile(np.arange(samples), count))
            if worlds[0] != BEST_ESTIMATE:
                Classroom(self.ask, state).assume(np.take(worlds, world[groups]).repeat(samples))
            lists = {at: self._lists(self.drills[at], samples) for at in set(drill[groups])}
            plan, exam = map(np.concatenate, zip(*map(lists.get, drill[groups]), strict=True))
            parts.append(self._gains(state, plan, exam, np.tile(cutoffs, count), samples))
        by_drill = np.concatenate(parts).reshape(len(self.drills), len(worlds), -1)
        return by_drill.swapaxes(0, 1)

    def _lists(self, drill: Drill, samples: int) -> tuple[np.ndarray, np.ndarray]:
        """[samples, steps] to practise, and [samples, EXAM] to be scored on."""
        rng, steps = np.random.default_rng([self.seed, 1]), max(self.tests)
        width = min(steps, len(drill.practised))
        dealt = np.resize(rng.permutation(drill.practised), (samples, width))
        plan = rng.permuted(dealt, axis=1)[:, np.arange(steps) % width]
        exam = rng.permutation(np.resize(rng.permutation(drill.examined), samples * EXAM))
        return plan.astype(np.int32), exam.reshape(samples, EXAM).astype(np.int32)

    def _gains(
        self, state: State, plan: np.ndarray, exam: np.ndarray, cutoffs: np.ndarray, samples: int
    ) -> np.ndarray:
        """[groups, tests]"""
        tracer, size = self.ask.tracer, len(plan)
        clock = tracer.vocabulary.clock if tracer.uses_clock else None
        room, idle = Classroom(self.ask, state), Classroom(self.ask, select(state, np.arange(size)))
        pace, usual_wait = (clock.pace, clock.usual_wait) if clock else (0.0, 0.0)
        luck, results, idling = np.zeros((size, len(LUCK_KEPT))), [], 0.0
        for done, (items, cutoff) in enumerate(zip(plan.T.copy(), cutoffs, strict=True), 1):
            wait = usual_wait if done > 1 else 0.0
            answers = room.step(Choice(items, np.full(size, wait)), cutoff)
            luck = luck * LUCK_KEPT + (answers.correct - answers.p)[:, None]
            idling += idle_time(tracer, wait + pace, 1)
            if delays := self.tests.get(done):
                idle.wait(np.full(size, idling))
                gain, idling = _scores(room, exam, delays) - _scores(idle, exam, delays), 0.0
                results.append(_mean_without_luck(gain, luck, samples))
        return np.concatenate(results, axis=1)


def _scores(room: Classroom, exam: np.ndarray, delays: Sequence[float]) -> np.ndarray:
    """[rollouts, delays]. Changes nothing."""
    if any(delays):
        room = room.twin()
    waits = np.diff(delays, prepend=0)
    return np.stack([room.scores_after(np.full(room.size, wait), exam) for wait in waits], axis=1)


def _mean_without_luck(values: np.ndarray, luck: np.ndarray, samples: int) -> np.ndarray:
    """Each group's mean where its regression line has no luck, which is luck's true mean."""
    values, luck = (array.reshape(-1, samples, array.shape[1]) for array in (values, luck))
    usual = luck.mean(1, keepdims=True)
    slopes = np.linalg.pinv(luck - usual, rcond=1e-4) @ values
    return np.asarray(values.mean(1) - (usual @ slopes)[:, 0])
