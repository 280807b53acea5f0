"""How a course is really taught, and how far a sequence of questions lies from that."""

import numpy as np
import pandas as pd

from ktsim.data.sequences import Sequences
from ktsim.tutoring.catalogue import Catalogue

BACK_OFF = 5.0  # pseudo-transitions that follow the coarser model


class Familiarity:
    """A bigram model of the questions in a log, backed off to one of their skills."""

    def __init__(self, catalogue: Catalogue, log: Sequences) -> None:
        asked = catalogue.of_item[log.bank.question[log.items]]
        size, known = len(catalogue.questions), asked >= 0
        counts = np.bincount(asked[known], minlength=size)
        self.usual_place = (
            np.bincount(asked[known], log.steps[known], size) + log.steps.mean()
        ) / (counts + 1)

        self._skill = catalogue.question_skills[:, 0] + 1
        by_skill = np.bincount(self._skill, counts + 1)
        self._skill_share = by_skill / by_skill.sum()
        self._share_of_skill = (counts + 1) / by_skill[self._skill]
        follows = known[1:] & known[:-1] & (log.steps[1:] > 0)
        before, after = asked[:-1][follows], asked[1:][follows]
        self._questions = _Bigram(before, after)
        self._skills = _Bigram(self._skill[before], self._skill[after])

    def strangeness(self, sequences: np.ndarray, real: np.ndarray) -> float:
        """The share of real sequences that are all less surprising than the median one of these,
        or all more: a drill is as unlike a course as a shuffle is."""
        own, usual = self._surprise(sequences), self._surprise(real)
        if not len(own) or not len(usual):
            return np.nan
        return float(max(np.mean(usual < np.median(own)), np.mean(usual > np.median(own))))

    def _surprise(self, questions: np.ndarray) -> np.ndarray:
        """The mean surprisal of each row of [sequences, steps] that has a transition."""
        before, after = questions[:, :-1], questions[:, 1:]
        skill = self._skills.chance(
            self._skill[before], self._skill[after], self._skill_share[self._skill[after]]
        )
        chance = self._questions.chance(before, after, skill * self._share_of_skill[after])
        asked = (before >= 0) & (after >= 0)
        return -(np.log(chance) * asked).sum(1)[asked.any(1)] / asked.sum(1)[asked.any(1)]


class _Bigram:
    def __init__(self, before: np.ndarray, after: np.ndarray) -> None:
        self.pairs, self.totals = (
            pd.Series(keys).value_counts() for keys in (before << 32 | after, before)
        )

    def chance(self, before: np.ndarray, after: np.ndarray, coarser: np.ndarray) -> np.ndarray:
        pairs = self.pairs.reindex((before << 32 | after).ravel(), fill_value=0).to_numpy()
        totals = self.totals.reindex(before.ravel(), fill_value=0).to_numpy()
        return ((pairs + BACK_OFF * coarser.ravel()) / (totals + BACK_OFF)).reshape(before.shape)
