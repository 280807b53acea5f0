"""Each learner's skills, and a shuffled pile of questions for each."""

from collections.abc import Sequence

import numpy as np

from ktsim.arrays import Array, on_host, take
from ktsim.tutoring.view import View


class Deck:
    """No question comes again until its skill has no other. A `place` is a column of `skills`."""

    def __init__(self, view: View, names: Sequence[object] | None) -> None:
        if names is None:
            skills = on_host(view.syllabus)
        else:
            skills = np.tile(own := view.catalogue.find_skills(names), (view.learners, 1))
            view.to_master = np.zeros_like(view.targets)
            view.to_master[:, own] = True
        self.skills = view.put(skills)  # [learners, places], padded with -1
        self.sizes = view.put(np.count_nonzero(skills >= 0, axis=1))
        self._xp, self._last = view.xp, view.full(skills.shape[1] - 1)
        self._rows, valid = view.rows * skills.shape[1], np.maximum(skills, 0).ravel()

        # A pile is a ring, which each learner has cut at a card of their own.
        cards, offsets = view.catalogue.shuffled(view.rng)
        piles, following = np.diff(offsets), np.arange(1, len(cards) + 1, dtype=np.int32)
        following[offsets[1:][piles > 0] - 1] = offsets[:-1][piles > 0]
        cuts = view.rng.integers(1 << 30, size=skills.size, dtype=np.int32)
        tops = np.minimum(offsets[valid] + cuts % np.maximum(piles, 1)[valid], len(cards) - 1)
        arrays = valid, cards, following, tops.astype(np.int32)
        self._valid, self._cards, self._following, self._tops = map(view.put, arrays)

    def cells(self, places: Array) -> Array:
        """In a flat [learners, places]. Any of their own, at a place that a learner lacks."""
        return self._rows + self._xp.minimum(abs(places), self._last)

    def skill_at(self, places: Array) -> Array:
        return self._valid[self.cells(places)]

    def top(self, places: Array) -> Array:
        """Each learner's next question there."""
        return take(self._cards, self._tops[self.cells(places)])

    def deal(self, who: Array, places: Array) -> Array:
        tops = self._tops[cells := self.cells(places)]
        self._tops[cells] = self._xp.where(who, take(self._following, tops), tops)
        return take(self._cards, tops)
