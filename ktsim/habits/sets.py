"""Problem sets, which a log does not name: the questions of a topic that learners meet together."""

import numpy as np
import pandas as pd

ROUNDS = 3
FEWEST_LEARNERS = 8  # a smaller set would nearly list the questions of each


def find_sets(topic_of: np.ndarray, questions: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each question's set, by label propagation: a learner's work on a topic takes the commonest
    label of its questions, and a question that of the work it is in. What too few learners took as
    their own is pooled, as one set for each topic."""
    work = pd.factorize(owners.astype(np.int64) << 32 | topic_of[questions])[0]
    labels = np.arange(len(topic_of))
    for _ in range(ROUNDS):
        of_work = _commonest(work, labels[questions], work.max() + 1)
        labels = _commonest(questions, of_work[work], len(labels))
    labels *= np.bincount(of_work, minlength=len(labels))[labels] >= FEWEST_LEARNERS
    return np.asarray(pd.factorize(topic_of << 32 | labels)[0])


def _commonest(groups: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    pairs, counts = np.unique(groups.astype(np.int64) << 32 | labels, return_counts=True)
    best = np.zeros(size, np.int64)
    np.maximum.at(best, pairs >> 32, counts << 32 | pairs & 0xFFFFFFFF)
    return best & 0xFFFFFFFF
