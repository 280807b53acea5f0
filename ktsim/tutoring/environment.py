"""`ktsim/Tutoring-v0`: recommend questions between a pre-test and a post-test."""

from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from pydantic import Field, FiniteFloat

from ktsim import limits
from ktsim.api import load
from ktsim.data.reading.log import read
from ktsim.errors import Count, KtsimError, NonNegative, Whole, checked
from ktsim.simulation.classroom import (
    SIT_OUT,
    Answers,
    Asker,
    Choice,
    Classroom,
    Feedback,
    draw_cutoffs,
)
from ktsim.simulation.simulator import Simulator
from ktsim.tutoring.actions import Menu, Unit
from ktsim.tutoring.catalogue import Catalogue
from ktsim.tutoring.cohort import enrol
from ktsim.tutoring.episodes import Episodes
from ktsim.tutoring.observations import HISTORY, Observation, Record
from ktsim.tutoring.rewards import find_reward, raw, worth
from ktsim.tutoring.timetable import Timetable

RENDERING = {"render_modes": ["rgb_array"], "render_fps": 4}
Short = Field(le=10_000)  # questions in a test, which is kept for each member of the cohort


class TutoringVectorEnv(VectorEnv):
    """All the logic, batched. An action is a question or a skill by its number in `catalogue`,
    `stop`, or after that a wait. A finished episode starts afresh on the next step, whose action is
    ignored. docs/recommenders.md has the arguments."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, **RENDERING}  # noqa: RUF012

    @checked
    def __init__(
        self,
        num_envs: Count = 1,
        *,
        checkpoint: Any,
        log: Any = None,
        pretest: Annotated[Whole, Short] = 20,
        budget: Count = 20,
        posttest: Annotated[Count, Short] = 20,
        target_skills: list[Any] | None = None,
        ability: FiniteFloat = 0.0,
        feedback: Feedback = "sampled",
        actions: Unit = "question",
        targets_only: bool = False,
        repeats: bool = True,
        gap: Any = None,
        waits: Any = None,
        period: Any = None,
        delay: Any = None,
        reward: Any = "raw",
        dense: bool | Literal["expected"] | None = None,
        cost: NonNegative = 0.0,
        history: Count = HISTORY,
        render_mode: Literal["rgb_array"] | None = None,
    ) -> None:
        simulator = checkpoint if isinstance(checkpoint, Simulator) else load(checkpoint)
        _require_room(simulator, num_envs, min(pretest + budget, history))
        self.num_envs, self.pretest, self.budget, self.actions = num_envs, pretest, budget, actions
        self.reward, self.dense, self.cost = find_reward(reward), dense, cost
        self.feedback, self.render_mode = feedback, render_mode
        self.timetable = times = Timetable.of(simulator.tracer, gap, waits, period, delay)
        self.catalogue = catalogue = Catalogue(simulator.vocabulary)
        self._ask = Asker(simulator.tracer, simulator.vocabulary.usual)
        answers = None if log is None else read(log).frame
        self.cohort = enrol(
            simulator, self._ask, catalogue, answers, pretest, posttest, target_skills
        )
        self.horizon = times.horizon(budget)
        self.menu = Menu(catalogue, num_envs, actions, times.waits, targets_only, repeats)
        self.record = Record(catalogue, num_envs, pretest, budget, history, len(times.waits) > 0)
        self._episodes = Episodes(self._ask, self.cohort, num_envs, times, ability)
        self._earned, self._done = np.zeros(num_envs), np.ones(num_envs, bool)
        self._was_reset = False

        self.stop = self.menu.stop
        self.single_action_space, self.single_observation_space = self.menu.space, self.record.space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options` may hold a `reset_mask`, or the `members` of the cohort to enrol."""
        super().reset(seed=seed)
        options, self._was_reset = options or {}, True
        if len(rows := np.flatnonzero(options.get("reset_mask", np.ones(self.num_envs)))):
            self._begin(rows, options.get("members"))
        return self.record.observe(), self._info()

    def step(
        self, actions: Any
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._was_reset:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        restarting = self._done
        actions = self.menu.check(actions, ignored=restarting)
        evens_luck = self.dense == "expected" and self.feedback == "sampled"
        before = self._episodes.copy(np.flatnonzero(actions < self.stop)) if evens_luck else None
        choice, answers = self._act(actions)

        self._done = ~restarting & ((actions == self.stop) | (self.record.asked == self.budget))
        rewards, gains = -self.cost * (actions < self.stop), np.zeros(self.num_envs)
        if len(rows := np.flatnonzero(~restarting if self.dense else self._done)):
            outcome = self._episodes.outcome(rows, self.record.asked[rows])
            earned = worth(self.reward, outcome)
            rewards[rows] += earned - self._earned[rows]
            self._earned[rows], gains[rows] = earned, raw(outcome) * self._done[rows]
        if before and before.size:
            rewards[actions < self.stop] -= self._luck(before, choice, answers)
        if restarting.any():
            self._begin(np.flatnonzero(restarting))
        info = self._info() | {"gain": gains, "_gain": self._done.copy()}
        truncated = np.zeros(self.num_envs, bool)
        return self.record.observe(), rewards, self._done.copy(), truncated, info

    def action_masks(self) -> np.ndarray:
        """[environments, actions], read-only. Stopping is always allowed."""
        return self.menu.mask

    def render(self) -> Any:
        return tuple(self.record.pictures()) if self.render_mode else None

    def _begin(self, rows: np.ndarray, members: Any = None) -> None:
        rng, worlds = self.np_random, np.full(len(rows), -1)
        if members is None:
            members = rng.integers(len(self.cohort), size=len(rows))
        elif np.shape(members) != rows.shape or not np.isin(members, range(len(self.cohort))).all():
            raise KtsimError(
                f"Give {len(rows)} members, each from 0 to {len(self.cohort) - 1}, not "
                f"{members!r:.60}."
            )
        if self._ask.tracer.worlds > 1 and self.feedback == "sampled":
            # From a stream of their own, so that all simulators meet the same luck in answers.
            worlds = rng.spawn(1)[0].integers(self._ask.tracer.worlds, size=len(rows))
        members = np.asarray(members, int)
        self._episodes.begin(rows, members, worlds)
        cohort, targets = self.cohort, self.cohort.targets[members]
        pretests = cohort.questions[members], cohort.answers[members], cohort.outcomes[:, members]
        self.record.begin(rows, *pretests, targets)
        self.menu.begin(rows, targets)
        self._earned[rows], self._done[rows] = 0, False

    def _act(self, actions: np.ndarray) -> tuple[Choice, Answers]:
        # Drawn for everyone, so that a learner's luck does not depend on who else has stopped.
        cutoffs = draw_cutoffs(self.feedback, self.np_random, self.num_envs)
        rows = np.flatnonzero(actions < self.stop)
        questions = self.menu.questions(actions, self.np_random)[rows]
        items, waits = np.full(self.num_envs, SIT_OUT, np.int32), self.menu.seconds[actions]
        items[rows], waits[rows] = self.catalogue.items.take(questions), self.timetable.gap
        choice = Choice(items, waits)
        answers, seconds = self._episodes.step(choice, cutoffs)
        self.record.elapse(seconds)
        self.record.note(rows, questions, answers.correct[rows])
        self.menu.note(rows, questions)
        return choice, answers

    def _luck(self, before: Classroom, choice: Choice, answers: Answers) -> np.ndarray:
        """How much more those who were asked have earned than both answers would on average."""
        rows = np.flatnonzero(choice.questions >= 0)
        other, p = 1 - answers.correct[rows], answers.p[rows]
        before.step(Choice(choice.questions[rows], np.full(len(rows), self.timetable.gap), other))
        outcome = self._episodes.outcome(rows, self.record.asked[rows], stand_ins=before)
        return np.where(other, p, 1 - p) * (self._earned[rows] - worth(self.reward, outcome))

    def _info(self) -> dict[str, Any]:
        if self.record.timed:
            self.menu.limit_waits(self.horizon - self.record.seen["elapsed"][:, 0])
        return {"action_mask": self.menu.mask, "_action_mask": np.ones(self.num_envs, bool)}


class TutoringEnv(gymnasium.Env):
    """A batch of one."""

    metadata = RENDERING

    def __init__(self, **options: Any) -> None:
        self.batch = TutoringVectorEnv(1, **options)
        self.catalogue, self.stop = self.batch.catalogue, self.batch.stop
        self.action_space = self.batch.single_action_space
        self.observation_space = self.batch.single_observation_space
        self.render_mode = self.batch.render_mode
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.np_random, self._running = self.np_random, True
        observation, _ = self.batch.reset(options=options)
        return _first(observation), {"action_mask": self.action_masks()}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("Call reset() to begin an episode.")
        observation, rewards, done, _, batch_info = self.batch.step(np.asarray(action).reshape(-1))
        self._running = not done[0]
        info: dict[str, Any] = {"action_mask": self.action_masks()}
        if done[0]:
            info["gain"] = float(batch_info["gain"][0])
        return _first(observation), float(rewards[0]), bool(done[0]), False, info

    def action_masks(self) -> np.ndarray:
        return self.batch.action_masks()[0].copy()

    def render(self) -> Any:
        return self.batch.render()[0] if self.render_mode else None


def _require_room(simulator: Simulator, count: int, shown: int) -> None:
    observed = 2 * (13 * len(simulator.skills) + 5 * shown)  # bytes, with the copy for the agent
    most = limits.STATE_BYTES // (simulator.tracer.bytes_per_learner + observed)
    limits.refuse_above(most, count, "Environments", "Use a smaller num_envs.")


def _first(observation: Observation) -> Observation:
    return {name: values[0] for name, values in observation.items()}
