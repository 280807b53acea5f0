"""A real randomised experiment: can a model, fitted on part of it, simulate its results?"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd

from ktsim.simulation.simulator import Simulator

FitName = Literal["all", "no_8_repetitions", "no_3_days", "mastery_rule"]

FITTED_SHARE = 2 / 3
SAMPLES = 16  # of each learner's schedule
HALVINGS = 50


def until_mastered(trials: pd.DataFrame) -> pd.DataFrame:
    """Without a learner's rows on a sentence after two right practice answers in a row."""
    sentence = [trials["learner"], trials["skill"]]
    right = (trials["phase"] == "practice") & (trials["correct"] == 1)
    twice = (right & right.groupby(sentence).shift(fill_value=False)).astype(int)
    return trials[twice.groupby(sentence).cumsum() == twice]


# What each fit may see of its learners' answers.
FITS: dict[FitName, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "all": lambda trials: trials,
    "no_8_repetitions": lambda trials: trials[trials["reps"] != 8],
    "no_3_days": lambda trials: trials[trials["delay"] != "3day"],
    "mastery_rule": until_mastered,
}


class Experiment:
    """Study trials have no answer, so they are in no log and in no simulated schedule."""

    def __init__(self, trials: pd.DataFrame, seed: int) -> None:
        self.trials = (
            trials.dropna(subset="correct").astype({"correct": int}).reset_index(drop=True)
        )
        self.seed = seed
        self.is_fitted = self._of_some_learners(FITTED_SHARE, np.random.default_rng(seed))
        self.real = cell_means(self.trials, self.trials["correct"])

    def log(self, fit: FitName) -> pd.DataFrame:
        return _as_log(FITS[fit](self.trials[self.is_fitted]))

    def others(self) -> pd.DataFrame:
        """The log of the learners that no fit sees."""
        return _as_log(self.trials[~self.is_fitted])

    def simulated(self, simulator: Simulator) -> pd.Series:
        """The cells, when every learner's real schedule is simulated with no real answer."""
        schedules = _as_log(self.trials).drop(columns="correct")
        if not simulator.tracer.uses_clock:
            schedules = schedules.drop(columns="time")
        responses = simulator.simulate(None, schedules, SAMPLES, self.seed)
        p = responses.groupby(["learner", "step"], observed=True)["p_correct"].mean()
        rows = [self.trials["learner"], self.trials.groupby("learner").cumcount()]
        return cell_means(self.trials, p.reindex(pd.MultiIndex.from_arrays(rows)).to_numpy(float))

    def error(self, cells: pd.Series | float) -> float:
        return float((self.real - cells).abs().mean())

    def between_real_samples(self) -> float:
        """The usual difference between the cells of two halves of the learners."""
        rng, differences = np.random.default_rng(self.seed), []
        for _ in range(HALVINGS):
            half = self._of_some_learners(0.5, rng)
            one, other = (cell_means(t, t["correct"]) for _, t in self.trials.groupby(half))
            differences.append((one - other).abs().mean())
        return float(np.mean(differences))

    def _of_some_learners(self, share: float, rng: np.random.Generator) -> np.ndarray:
        codes, learners = pd.factorize(self.trials["learner"], sort=True)
        return np.asarray(rng.permutation(len(learners))[codes] < share * len(learners))


def cell_means(trials: pd.DataFrame, scores: pd.Series | np.ndarray) -> pd.Series:
    """Of the first round of the post-test, by repetitions and delay."""
    first = trials.assign(score=scores)[trials["test_round"] == 1]
    return first.groupby(["reps", "delay"])["score"].mean()


def _as_log(trials: pd.DataFrame) -> pd.DataFrame:
    return trials[["learner", "question", "skill", "correct", "time"]]
