"""The training filters, and the split of learners into training, validation and test."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from ktsim.data.datasets import Dataset, describe
from ktsim.data.reading.cells import as_ids
from ktsim.data.reading.log import Log, spell_counts
from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Encoded, Vocabulary
from ktsim.errors import Count, Fraction, KtsimError, Seed, Whole, checked

logger = logging.getLogger(__name__)

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Split:
    vocabulary: Vocabulary
    train: Sequences
    validation: Sequences
    test: pd.DataFrame  # not encoded, as a checkpoint may bring another vocabulary
    seen: np.ndarray  # fingerprints of the training and validation learners
    summary: dict[str, Any]


@checked
def split_learners(
    dataset: InstanceOf[Dataset],
    *,
    seed: Seed,
    test: Fraction,
    validation: Fraction,
    folds: Count,
    fold: Whole | None,
    min_answers: Count,
    require_skill: bool,
) -> Split:
    """Filter and split. With a `fold`, that part of all the learners is the test set."""
    frames, summary = _filtered(dataset, min_answers, require_skill)
    if fold is not None:
        if fold >= folds:
            raise KtsimError(f"Bad setting split.fold={fold}: choose from 0 to {folds - 1}.")
        frames = [_join(frames)]
    log = frames[0]

    learners = log["learner"].array
    present = np.flatnonzero(np.bincount(learners.codes))
    # Sorted by id first, so that the split does not depend on the order of the file.
    shuffled = np.random.default_rng(seed).permutation(
        present[learners.categories[present].argsort()]
    )
    parts = np.full(len(learners.categories), TRAIN, np.int8)
    if len(frames) == 1:
        parts[
            shuffled[fold::folds] if fold is not None else shuffled[: _share(test, len(present))]
        ] = TEST
    rest = shuffled[parts[shuffled] == TRAIN]
    held_out = max(1, _share(validation, len(rest)))
    if len(rest) <= held_out:
        raise KtsimError(
            f"{dataset.log.name}: too few learners to hold some out: {len(present)} with at least "
            f"{min_answers} answers. Add learners, or lower split.min_answers (in Python, "
            "split={'min_answers': N})."
        )
    parts[rest[:held_out]] = VALIDATION
    part = parts[learners.codes]

    vocabulary = Vocabulary.build(log, part == TRAIN)
    ids = learners.categories[rest]
    known = vocabulary.encode(log[part != TEST] if (part == TEST).any() else log, ids)
    train, validating = (
        known.sequences.select(s) for s in (slice(held_out, None), slice(held_out))
    )
    test_log = frames[1] if len(frames) == 2 else log[part == TEST]
    summary |= {
        "questions": len(vocabulary.questions),
        "skills": len(vocabulary.skills),
        "train": {"learners": len(train), "answers": len(train.items)},
        "validation": {"learners": len(validating), "answers": len(validating.items)},
        "test": {"learners": test_log["learner"].nunique(), "answers": len(test_log)},
    }
    return Split(vocabulary, train, validating, test_log, np.sort(fingerprints(known)), summary)


def sort_learners(
    dataset: Dataset, vocabulary: Vocabulary, seen: np.ndarray, settings: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The answers of learners whom a model was fitted on, those to test it on, and a summary.

    The test set is the test file, or else the whole log, less every learner who has been `seen`.
    """
    frames, summary = _filtered(dataset, settings["min_answers"], settings["require_skill"])
    if settings["fold"] is not None:
        frames = [_join(frames)]
    was_seen = []
    for frame in frames:
        encoded = vocabulary.encode(frame)
        if not encoded.sequences.bank.skills.any():
            raise KtsimError(
                f"The model knows no question or skill of {dataset.log.name}. Is it the right "
                "dataset?"
            )
        was_seen.append(
            frame["learner"].isin(encoded.learners[np.isin(fingerprints(encoded), seen)])
        )
    test = frames[-1][~was_seen[-1]]
    sizes = {"questions": len(vocabulary.questions), "skills": len(vocabulary.skills)}
    return (
        frames[0][was_seen[0]],
        test,
        summary | sizes | {"test": {"learners": test["learner"].nunique(), "answers": len(test)}},
    )


def fingerprints(encoded: Encoded) -> np.ndarray:
    """A hash of each learner's id with their first answers, which finds a learner tested on
    after training without keeping the id."""
    sequences = encoded.sequences
    questions = pd.util.hash_array(encoded.questions.to_numpy(object), categorize=False)
    hashes = pd.util.hash_array(encoded.learners.to_numpy(object), categorize=False)
    for step in range(10):
        at = sequences.starts + np.minimum(step, sequences.lengths - 1)
        hashes = pd.util.hash_array(hashes ^ questions[sequences.items[at]]) + sequences.answers[
            at
        ].astype(np.uint64)
    return hashes.view(np.int64)


def show_summary(summary: dict[str, Any]) -> None:
    for file in summary["files"]:
        counts = spell_counts(file)
        logger.info(
            "%s (%s, sha256 %.12s): %s", file["source"], file["layout"], file["sha256"], counts
        )
    sizes = [
        f"{summary[p]['learners']:,} {p} ({summary[p]['answers']:,} answers)"
        for p in ("train", "validation", "test")
        if summary.get(p, {}).get("learners")
    ]
    logger.info(
        "%s questions, %s skills. Learners: %s",
        f"{summary['questions']:,}",
        f"{summary['skills']:,}",
        ", ".join(sizes),
    )


def _filtered(
    dataset: Dataset, min_answers: int, require_skill: bool
) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    logs = [dataset.log, *filter(None, [dataset.test_log])]
    files = [describe(log) for log in logs]
    fewest = dataset.min_answers or min_answers
    return [
        _filter(log, fewest, require_skill, counts) for log, counts in zip(logs, files, strict=True)
    ], {"files": files}


def _share(fraction: float, count: int) -> int:
    return max(1, round(fraction * count)) if fraction else 0


def _filter(
    log: Log, min_answers: int, require_skill: bool, counts: dict[str, Any]
) -> pd.DataFrame:
    frame = log.frame
    if "skill" in frame and (blank := (frame["skill"] == "").to_numpy()).any() and not blank.all():
        questions = frame["question"].array.codes
        # A blank counts as a skill that was left out, if the question has one on another row.
        untagged = (np.bincount(questions, ~blank) == 0)[questions]
        if require_skill and untagged.any():
            counts["dropped: no skill"] = int(untagged.sum())
            frame = frame[~untagged]
        elif untagged.any():
            skills = frame["skill"].cat.set_categories(
                frame["skill"].cat.categories.union(["(none)"])
            )
            frame = frame.assign(skill=skills.mask(untagged, "(none)"))
    learners = frame["learner"].array.codes
    if (short := (np.bincount(learners) < min_answers)[learners]).any():
        counts[f"dropped: learner has fewer than {min_answers} answers"] = int(short.sum())
        frame = frame[~short]
    if frame.empty:
        raise KtsimError(
            f"{log.name}: no learner has {min_answers} answers. Lower split.min_answers (in "
            "Python, split={'min_answers': N})."
        )
    return frame


def _join(frames: list[pd.DataFrame]) -> pd.DataFrame:
    log = pd.concat(frames)
    return log.assign(
        **{name: as_ids(log[name]) for name in ("learner", "question", "skill") if name in log}
    )
