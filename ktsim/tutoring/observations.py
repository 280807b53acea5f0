"""What a tutor sees of its learners: questions, answers and times, and nothing of any model."""

import numpy as np
from gymnasium import spaces

from ktsim.models.compiled import kernel
from ktsim.tutoring.catalogue import Catalogue

Observation = dict[str, np.ndarray]

HISTORY = 256
CELL = 16  # pixels
COLOURS = np.array([[213, 94, 0], [0, 114, 178], [230, 230, 230]], np.uint8)  # wrong, right, none


class Record:
    """Keeps the observations of a batch. Their size does not grow with the length of an episode."""

    def __init__(
        self,
        catalogue: Catalogue,
        count: int,
        pretest: int,
        budget: int,
        history: int = HISTORY,
        timed: bool = False,
    ) -> None:
        self.catalogue, self.pretest, self.budget, self.timed = catalogue, pretest, budget, timed
        skills, steps = (len(catalogue.skills),), pretest + budget
        self.width = min(steps, history)
        tally = np.int16 if steps < 2**15 else np.int32
        boxes: dict[str, spaces.Space] = {
            "questions": spaces.Box(-1, len(catalogue.questions) - 1, (self.width,), np.int32),
            "answers": spaces.Box(-1, 1, (self.width,), np.int8),
            "rights": spaces.Box(0, steps, skills, tally),
            "wrongs": spaces.Box(0, steps, skills, tally),
            "targets": spaces.MultiBinary(len(catalogue.skills)),
            "remaining": spaces.Box(0, budget, (1,), np.int32),
        }
        if timed:
            longest = np.finfo(np.float32).max
            boxes["elapsed"] = spaces.Box(0, longest, (1,), np.float32)
            boxes["since"] = spaces.Box(0, longest, skills, np.float32)
        self.space = spaces.Dict(sorted(boxes.items()))
        self.seen: Observation = {
            name: np.zeros((count, *(box.shape or ())), box.dtype) for name, box in boxes.items()
        }

    @property
    def asked(self) -> np.ndarray:
        """How many questions each has been recommended."""
        return self.budget - self.seen["remaining"][:, 0]

    def begin(
        self,
        rows: np.ndarray,
        questions: np.ndarray,
        answers: np.ndarray,
        outcomes: np.ndarray,
        targets: np.ndarray,
    ) -> None:
        """From these learners' pre-tests, as a `Cohort` holds them."""
        seen, shown = self.seen, min(self.pretest, self.width)
        for name, pretest in (("questions", questions), ("answers", answers)):
            seen[name][rows, :shown] = pretest[:, self.pretest - shown :]
            seen[name][rows, shown:] = -1
        seen["wrongs"][rows], seen["rights"][rows] = outcomes
        seen["targets"][rows], seen["remaining"][rows] = targets, self.budget
        if self.timed:
            seen["elapsed"][rows] = seen["since"][rows] = 0

    def elapse(self, seconds: np.ndarray) -> None:
        if self.timed:
            self.seen["elapsed"] += seconds[:, None]
            self.seen["since"] += seconds[:, None]

    def note(self, rows: np.ndarray, questions: np.ndarray, answers: np.ndarray) -> None:
        seen, tags = self.seen, self.catalogue.question_skills
        places = self.pretest + self.budget - seen["remaining"][:, 0]
        given = rows, questions.astype(np.int64, copy=False), answers.astype(np.int8, copy=False)
        _append(seen["questions"], seen["answers"], places, *given)
        since = seen["since"] if self.timed else np.empty((0, 0), np.float32)
        _tally(seen["rights"], seen["wrongs"], since, seen["remaining"], tags, *given)

    def observe(self) -> Observation:
        return {name: values.copy() for name, values in self.seen.items()}

    def pictures(self) -> np.ndarray:
        """[learners, height, width, RGB]: the answers as a row of squares."""
        return COLOURS[self.seen["answers"]][:, None].repeat(CELL, 1).repeat(CELL, 2)


@kernel
def _append(
    listed: np.ndarray,
    results: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
) -> None:
    """A full list first drops its oldest answer."""
    last = listed.shape[1] - 1
    for at, row in enumerate(rows):
        for place in range(last if places[row] > last else 0):
            listed[row, place], results[row, place] = (
                listed[row, place + 1],
                results[row, place + 1],
            )
        place = min(places[row], last)
        listed[row, place], results[row, place] = questions[at], answers[at]


@kernel
def _tally(
    rights: np.ndarray,
    wrongs: np.ndarray,
    since: np.ndarray,
    remaining: np.ndarray,
    tags: np.ndarray,
    rows: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
) -> None:
    for at, row in enumerate(rows):
        remaining[row, 0] -= 1
        for place in range(tags.shape[1]):
            skill = tags[questions[at], place]
            if skill >= 0:
                rights[row, skill] += answers[at]
                wrongs[row, skill] += 1 - answers[at]
                if len(since):
                    since[row, skill] = 0
