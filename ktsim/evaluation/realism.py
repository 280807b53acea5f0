"""Do simulated answers look like real ones? docs/evaluation.md defines each measure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from ktsim.data.vocabulary import Vocabulary
from ktsim.evaluation import resampling
from ktsim.evaluation.metrics import Metrics, auc, score
from ktsim.evaluation.protocol import Outcome, Windows, baselines

OPPORTUNITIES = 12  # later ones are pooled with the last
LONGEST_STREAK = 12
CLASSIFIED_ROLLOUTS = 4
HALVINGS = 20


@dataclass(frozen=True)
class Realism:
    """One task's real windows, ready to be compared with answers [windows, rollouts, steps]."""

    real: np.ndarray  # [windows, 1, steps]
    learners: np.ndarray
    expected: np.ndarray  # [windows, 1, steps] the questions' means
    opportunity: np.ndarray  # [windows, steps] earlier steps of the window on the same skill
    same_skill: np.ndarray  # [windows, 1, steps - 1] as the step before
    pretest_level: np.ndarray  # [windows, 1] mean surprise

    @classmethod
    def of(cls, windows: Windows, vocabulary: Vocabulary) -> "Realism":
        count, steps = windows.real.shape
        expected, expected_before = (
            baselines(vocabulary, part)["question_mean"] for part in (windows.plan, windows.pretest)
        )
        level = np.bincount(
            windows.pretest.owners, windows.pretest.answers - expected_before, count
        )
        return cls(
            windows.real[:, None],
            windows.plan.learners,
            expected.reshape(count, 1, steps),
            np.minimum(earlier_equals(windows.skills)[:, -steps:], OPPORTUNITIES - 1),
            np.diff(windows.skills[:, None, -steps:]) == 0,
            (level / np.maximum(windows.pretest.lengths, 1))[:, None],
        )

    def measure(self, outcome: Outcome) -> Metrics:
        everyone, answers = np.ones(len(self.real), bool), outcome.answers
        real, simulated = self._profile(self.real, everyone), self._profile(answers, everyone)
        metrics = real.distances(simulated) | self._intervals(answers)
        metrics |= {"real_rate": real.rate, "simulated_rate": simulated.rate}
        described = [self._describe(a) for a in (self.real, answers[:, :CLASSIFIED_ROLLOUTS])]
        rows = np.concatenate(described, axis=1)
        is_real = np.tile(np.arange(rows.shape[1]) == 0, len(rows))
        metrics["classifier_auc"] = _separability(
            rows.reshape(len(is_real), -1), is_real, self.learners.repeat(rows.shape[1])
        )
        if answers.shape[1] > 1:
            metrics["coverage"] = _coverage(self.real, answers)
        return metrics

    def floors(self, outcome: Outcome) -> Metrics:
        """What chance alone gives: one half of the real learners against the other.

        Measures that pair each answer with its own prediction have no second real answer to go by.
        For those, one rollout stands in for the real learner, as if the simulator were perfect.
        """
        rng, floors, described = np.random.default_rng(0), [], self._describe(self.real)[:, 0]
        distinct, owners = np.unique(self.learners, return_inverse=True)
        for turn in range(HALVINGS if len(distinct) > 1 else 0):
            half = (rng.permutation(len(distinct)) % 2 == 0)[owners]
            floors.append(self._profile(self.real, half).distances(self._profile(self.real, ~half)))
            if turn < 5:
                floors[-1]["classifier_auc"] = _separability(described, half, self.learners)
        metrics: Metrics = pd.DataFrame(floors).mean().to_dict()
        if outcome.answers.shape[1] > 2:
            stand_in = score(outcome.each_p[:, 1:].mean(1), outcome.answers[:, 0])
            metrics |= {name: stand_in[name] for name in ("log_loss", "calibration_error")}
            metrics["coverage"] = _coverage(outcome.answers[:, :1], outcome.answers[:, 1:])
        return metrics

    def curves(self, answers: np.ndarray) -> dict[str, pd.Series]:
        profile = self._profile(answers, np.ones(len(answers), bool))
        streaks = np.arange(1, LONGEST_STREAK + 1)
        return {
            "scores": pd.Series(profile.scores, np.linspace(0, 1, len(profile.scores))),
            "learning": pd.Series(profile.learning, np.arange(OPPORTUNITIES) + 1).dropna(),
            "streaks": pd.Series(profile.streaks, np.append(-streaks, streaks)).sort_index(),
        }

    def _profile(self, answers: np.ndarray, rows: np.ndarray) -> "_Profile":
        answers, opportunity = answers[rows], self.opportunity[rows].ravel()
        scores = np.bincount(answers.sum(2).ravel(), minlength=answers.shape[2] + 1)
        tries = np.bincount(opportunity, minlength=OPPORTUNITIES)
        rights = np.bincount(opportunity, answers.mean(1).ravel(), OPPORTUNITIES)
        ends = np.flatnonzero(np.diff(answers, append=np.int8(-1)))
        lengths = np.minimum(np.diff(ends, prepend=-1), LONGEST_STREAK) - 1
        streaks = np.bincount(
            lengths + LONGEST_STREAK * answers.ravel()[ends], minlength=2 * LONGEST_STREAK
        )
        learning = rights / np.where(tries, tries, np.nan)
        return _Profile(
            float(answers.mean()),
            scores / scores.sum(),
            learning,
            tries / tries.sum(),
            streaks / streaks.sum(),
        )

    def _intervals(self, answers: np.ndarray) -> Metrics:
        """A resampled distance is biased upward, so the margin is how far the *difference* between
        the two distributions strays from the one observed."""
        owners, weights = resampling.resample_weights(self.learners)
        weights, steps = np.column_stack([np.ones(len(weights)), weights]), answers.shape[2]
        real, simulated = (
            resampling.resampled_totals(
                owners.repeat(a.shape[1]), a.sum(2).ravel(), steps + 1, weights
            )
            for a in (self.real, answers)
        )
        gaps = (real / real.sum(0) - simulated / simulated.sum(0)).cumsum(0) / steps
        # The area between two distribution functions, signed, is the difference of their means.
        norms = {
            "rate_error": lambda gap: abs(gap.sum(0)),
            "score_distance": lambda gap: abs(gap).sum(0),
        }
        bounds: Metrics = {}
        for name, norm in norms.items():
            value = float(norm(gaps[:, 0]))
            margin = float(np.quantile(norm(gaps[:, 1:] - gaps[:, :1]), 0.95))
            bounds |= {f"{name}_low": max(0.0, value - margin), f"{name}_high": value + margin}
        return bounds

    def _describe(self, answers: np.ndarray) -> np.ndarray:
        """[windows, rollouts, features] for the classifier."""
        surprise, steps = answers - self.expected, answers.shape[2]
        echo = surprise[..., 1:] * surprise[..., :-1]
        ramp = np.linspace(-1, 1, steps)
        features = [
            answers.mean(2),
            surprise.mean(2),
            (surprise**2).mean(2),
            (surprise * ramp).mean(2),
            (surprise * (self.expected - self.expected.mean(2, keepdims=True))).mean(2),
            (surprise * (self.opportunity[:, None] == 0)).mean(2),
            (echo * self.same_skill).sum(2) / steps,
            (echo * ~self.same_skill).sum(2) / steps,
            (np.diff(answers) != 0).sum(2) / steps,
            _longest_run(answers == 1),
            _longest_run(answers == 0),
            np.broadcast_to(self.pretest_level, answers.shape[:2]),
        ]
        return np.stack(features, axis=2)


@dataclass(frozen=True)
class _Profile:
    rate: float
    scores: np.ndarray  # the share of windows with each number of right answers
    learning: np.ndarray  # the correct rate at each opportunity
    opportunities: np.ndarray  # the share of answers at each
    streaks: np.ndarray  # the share of streaks of each length: wrong ones, then right ones

    def distances(self, other: "_Profile") -> Metrics:
        return {
            "rate_error": abs(self.rate - other.rate),
            "score_distance": float(
                abs((self.scores - other.scores).cumsum()).sum() / (len(self.scores) - 1)
            ),
            "learning_curve_error": float(
                np.nansum(self.opportunities * abs(self.learning - other.learning))
            ),
            "streak_distance": float(abs(self.streaks - other.streaks).sum() / 2),
        }


def earlier_equals(values: np.ndarray) -> np.ndarray:
    """[rows, steps]: how often each value has come earlier in its row."""
    keys = pd.Series((np.arange(len(values))[:, None] * (values.max() + 1) + values).ravel())
    return keys.groupby(keys).cumcount().to_numpy().reshape(values.shape)


def run_lengths(flags: np.ndarray) -> np.ndarray:
    """How many flags in a row end at each place of the last axis."""
    total = flags.cumsum(-1)
    return total - np.maximum.accumulate(np.where(flags, 0, total), axis=-1)


def _longest_run(flags: np.ndarray) -> np.ndarray:
    return np.log1p(run_lengths(flags).max(-1))


def _coverage(real: np.ndarray, answers: np.ndarray) -> float:
    low, high = np.quantile(answers.sum(2), [0.05, 0.95], axis=1, method="weibull")
    scores = real.sum(2)[:, 0]
    return float(np.mean((low <= scores) & (scores <= high)))


def _separability(features: np.ndarray, labels: np.ndarray, learners: np.ndarray) -> float:
    """Held-out AUC of a quadratic classifier, which sees spreads and correlations too."""
    if len(np.unique(learners)) < 2:
        return np.nan
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    left, right = np.triu_indices(features.shape[1])
    quadratic = np.hstack([features, features[:, left] * features[:, right]])
    return auc(expit(resampling.held_out_scores(quadratic, labels, learners)), labels)
