"""The bridge between the user's ids and the numbers that models work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ktsim import limits
from ktsim.data.reading.cells import split_skills
from ktsim.data.sequences import Bank, Sequences, group_rows, offsets_of

# In a log with no skills each question is its own skill; past this many, all share one.
MOST_QUESTIONS_AS_SKILLS = 2_000
SHARED_SKILL = "all"


@dataclass(frozen=True)
class Vocabulary:
    """Questions and skills are numbered from 1, the questions most answered in training first."""

    questions: pd.Index
    skills: pd.Index
    # Row i is question i with its usual skills. Any other pairings from the log follow.
    bank: Bank
    attempts: np.ndarray  # [questions + 1] answers of the training learners
    rights: np.ndarray  # [questions + 1] the right ones among them

    @classmethod
    def build(cls, log: pd.DataFrame, is_training: np.ndarray) -> "Vocabulary":
        """Know every id in `log`, but count only the answers of training learners."""
        items, questions, labels = _distinct_pairs(log)
        pairs = pd.DataFrame(
            {
                "question": questions,
                "label": labels,
                "rows": np.bincount(items),
                "attempts": np.bincount(items, is_training),
                "rights": np.bincount(items, is_training & (log["correct"].to_numpy() == 1)),
            }
        )
        totals = pairs.groupby("question")[["attempts", "rights"]].sum()
        totals = totals.sort_values("attempts", ascending=False, kind="stable")
        limits.refuse_above(
            limits.QUESTIONS, len(totals), "Questions", "Is the question column an answer's id?"
        )
        if (labels == "").all():
            few = len(totals) <= MOST_QUESTIONS_AS_SKILLS
            pairs["label"] = pairs["question"] if few else SHARED_SKILL
        pairs = pairs[pairs["label"] != ""].assign(
            number=lambda p: totals.index.get_indexer(p["question"]) + 1
        )
        pairs = pairs.sort_values(["number", "rows", "label"], ascending=[True, False, True])
        pairs = pairs.iloc[np.argsort(pairs["number"].duplicated().to_numpy(), kind="stable")]
        names = {skill for label in pairs["label"].unique() for skill in split_skills(label)}
        limits.refuse_above(limits.SKILLS, len(names), "Skills", "Use a coarser skill column.")
        skills = pd.Index(sorted(names), dtype="str")
        bank = Bank(
            np.append(0, pairs["number"]), _number_skills(skills, ["", *pairs["label"].tolist()])
        )
        attempts, rights = (np.append(0, totals[name]).astype(np.int64) for name in totals)
        return cls(totals.index.rename(None), skills, bank, attempts, rights)

    @property
    def trained_questions(self) -> int:
        """Questions 1 to this have answers from training learners."""
        return int(np.count_nonzero(self.attempts))

    @property
    def correct_rate(self) -> float:
        return float((self.rights.sum() + 1) / (self.attempts.sum() + 2))

    @property
    def question_means(self) -> np.ndarray:
        """Each question's correct rate, after three pseudo-answers at the overall rate."""
        return (self.rights + 3 * self.correct_rate) / (self.attempts + 3)

    @cached_property
    def usual(self) -> Bank:
        return self.bank[: len(self.questions) + 1]

    @cached_property
    def skill_bank(self) -> Bank:
        """One new question for each skill."""
        count = len(self.skills)
        return Bank(np.zeros(count, np.int64), np.arange(1, count + 1)[:, None])

    def number_rows(self, table: pd.DataFrame) -> tuple[np.ndarray, pd.Index, Bank]:
        """Each row's item, and the items' ids and bank.

        An unseen question takes the skills given with it; a known one, only skills it has had.
        """
        items, questions, labels = _distinct_pairs(table)
        numbers = self.questions.get_indexer(questions) + 1
        given = _number_skills(self.skills, labels, self.bank.skills.shape[1])
        skills = np.zeros_like(given)
        skills[:, : self.bank.skills.shape[1]] = self.bank.skills[numbers]
        skills[numbers == 0] = given[numbers == 0]
        for row in np.flatnonzero((skills != given).any(1) & (given[:, 0] > 0)):
            if (numbers[row], *given[row][given[row] > 0]) in self._other_pairings:
                skills[row] = given[row]
        return items, questions, Bank(numbers, skills)

    def encode(self, log: pd.DataFrame, learners: pd.Index | None = None) -> "Encoded":
        """One sequence for each of `learners`, or else for each learner in the log."""
        items, questions, bank = self.number_rows(log)
        column = log["learner"].array
        if learners is None:
            owners, used = pd.factorize(column.codes)
            learners = column.categories[used]
        else:
            owners = learners.get_indexer(column.categories)[column.codes]
        order = group_rows(owners)
        sequences = Sequences(
            bank,
            items[order],
            log["correct"].to_numpy()[order],
            offsets_of(np.bincount(owners, minlength=len(learners))),
            np.arange(len(learners)),
        )
        return Encoded(sequences, learners, questions, order)

    @cached_property
    def _other_pairings(self) -> set[tuple[int, ...]]:
        others = self.bank[len(self.questions) + 1 :]
        return {(q, *s[s > 0]) for q, s in zip(others.question, others.skills, strict=True)}


@dataclass(frozen=True)
class Encoded:
    sequences: Sequences
    learners: pd.Index  # the id of each sequence
    questions: pd.Index  # the id of each item in the sequences' bank
    rows: np.ndarray  # each answer's row in the log


def _distinct_pairs(log: pd.DataFrame) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Number each row's pairing of question and skills; return the pairs' ids too."""
    questions = log["question"].array
    if "skill" in log:
        codes, labels = log["skill"].array.codes, log["skill"].array.categories
    else:
        codes, labels = np.int8(0), pd.Index([""])
    items, pairs = pd.factorize(questions.codes.astype(np.int64) * len(labels) + codes)
    return (
        items.astype(np.int32),
        questions.categories[pairs // len(labels)],
        labels[pairs % len(labels)],
    )


def _number_skills(
    skills: pd.Index, labels: Sequence[str] | pd.Index, width: int = 1
) -> np.ndarray:
    """Each label's known skills, in rising order, padded with 0."""
    number = {skill: at for at, skill in enumerate(skills.tolist(), 1)}
    codes, distinct = pd.factorize(pd.Index(labels, dtype="str"))
    lists = [
        sorted(number[s] for s in split_skills(label) if s in number) for label in distinct.tolist()
    ]
    width = max([width, *map(len, lists)])
    limits.refuse_above(
        limits.SKILLS_PER_QUESTION, width, "Skills of one question", "Keep its main ones."
    )
    padded = np.array([row + [0] * (width - len(row)) for row in lists], np.int64)
    return padded.reshape(-1, width)[codes]
