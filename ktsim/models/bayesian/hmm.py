"""The two-state hidden Markov model of one skill, and its expected counts.

Many learners give the same run of answers on a skill, so the runs are kept as a prefix tree and
each distinct prefix is filtered once. Parameters come as [5, lanes]: several sets run side by side.
"""

from dataclasses import dataclass

import numpy as np

from ktsim.data.sequences import Sequences
from ktsim.models.compiled import inlined, kernel

PARAMETERS = ("prior", "learn", "forget", "guess", "slip")
PRIOR, LEARN, FORGET, GUESS, SLIP = range(5)
SURE = 1 - 1e-12  # from certainty, no evidence could bring a belief back


@inlined
def chance_of(answer: int, known: float, guess: float, slip: float) -> float:
    right = guess + known * (1 - slip - guess)
    return right if answer else 1 - right


@inlined
def after_answer(answer: int, known: float, guess: float, slip: float) -> float:
    return known * (1 - slip if answer else slip) / chance_of(answer, known, guess, slip)


@inlined
def after_practice(known: float, learn: float, forget: float) -> float:
    return min(learn + known * (1 - forget - learn), SURE)


@dataclass(frozen=True)
class Tree:
    """Node 0 is the empty run. Each other node is its parent's run and one more answer."""

    parent: np.ndarray
    answer: np.ndarray
    learners: np.ndarray  # those who practised the skill
    last: np.ndarray  # the node at which each of them stopped

    @classmethod
    def of(cls, learners: np.ndarray, answers: np.ndarray) -> "Tree":
        firsts = np.diff(learners, prepend=-1) != 0
        parent, answer = np.zeros(len(answers) + 1, np.int32), np.zeros(len(answers) + 1, np.int8)
        last = np.empty(np.count_nonzero(firsts), np.int32)
        nodes = _grow(firsts, answers, np.zeros((len(parent), 2), np.int32), parent, answer, last)
        return cls(parent[:nodes], answer[:nodes], learners[firsts], last)

    @property
    def stops(self) -> np.ndarray:
        return np.bincount(self.last, minlength=len(self.parent)).astype(np.float64)


def answers_by_skill(sequences: Sequences, skills: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Learners and answers for skills 0 to `skills`. An answer counts for each of its skills."""
    owners = sequences.owners
    return [(owners[rows], sequences.answers[rows]) for rows in sequences.rows_by_skill(skills)]


@kernel
def _grow(
    firsts: np.ndarray,
    answers: np.ndarray,
    children: np.ndarray,
    parent: np.ndarray,
    answer: np.ndarray,
    last: np.ndarray,
) -> int:
    nodes, run, node = 1, -1, 0
    for row in range(len(answers)):
        if firsts[row]:
            run, node = run + 1, 0
        if children[node, answers[row]] == 0:
            children[node, answers[row]], parent[nodes], answer[nodes] = nodes, node, answers[row]
            nodes += 1
        node = last[run] = children[node, answers[row]]
    return nodes


@kernel
def filter_tree(
    parent: np.ndarray, answer: np.ndarray, lanes: np.ndarray, known: np.ndarray
) -> None:
    """Fill known[node, lane]: P(known) before the answer that follows the node's run."""
    for lane in range(lanes.shape[1]):
        known[0, lane] = lanes[PRIOR, lane]
    for node in range(1, len(parent)):
        for lane in range(lanes.shape[1]):
            now = after_answer(
                answer[node], known[parent[node], lane], lanes[GUESS, lane], lanes[SLIP, lane]
            )
            known[node, lane] = after_practice(now, lanes[LEARN, lane], lanes[FORGET, lane])


@kernel
def log_likelihoods(
    parent: np.ndarray, answer: np.ndarray, lanes: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """[nodes, lanes]: the log-likelihood of each node's run, from a filtered tree."""
    total = np.zeros_like(known)
    for node in range(1, len(parent)):
        for lane in range(lanes.shape[1]):
            chance = chance_of(
                answer[node], known[parent[node], lane], lanes[GUESS, lane], lanes[SLIP, lane]
            )
            total[node, lane] = total[parent[node], lane] + np.log(chance)
    return total


@kernel
def expected_counts(
    parent: np.ndarray,
    answer: np.ndarray,
    stops: np.ndarray,
    lanes: np.ndarray,
    known: np.ndarray,
    onward: np.ndarray,
) -> np.ndarray:
    """[events or trials, 5, lanes], by smoothing back from the leaves of a filtered tree.

    stops[node, lane] weighs the runs that end at a node. `onward` is [nodes, lanes, 2] of zeros,
    and is left so: it gathers the runs that go on from a node, and those of them then known.
    """
    counts = np.zeros((2, 5, lanes.shape[1]))
    for node in range(len(parent) - 1, 0, -1):
        up, right = parent[node], answer[node]
        for lane in range(lanes.shape[1]):
            going, known_next = onward[node, lane, 0], onward[node, lane, 1]
            onward[node, lane, 0] = onward[node, lane, 1] = 0
            now = after_answer(right, known[up, lane], lanes[GUESS, lane], lanes[SLIP, lane])
            lost = now * lanes[FORGET, lane]
            kept = known_next * (now - lost) / known[node, lane]
            forgot = (going - known_next) * lost / (1 - known[node, lane])
            runs = going + stops[node, lane]
            knowing = kept + forgot + stops[node, lane] * now
            counts[0, LEARN, lane] += known_next - kept
            counts[1, LEARN, lane] += going - kept - forgot
            counts[0, FORGET, lane] += forgot
            counts[1, FORGET, lane] += kept + forgot
            counts[0, GUESS, lane] += (runs - knowing) * right
            counts[1, GUESS, lane] += runs - knowing
            counts[0, SLIP, lane] += knowing * (1 - right)
            counts[1, SLIP, lane] += knowing
            onward[up, lane, 0] += runs
            onward[up, lane, 1] += knowing
    for lane in range(lanes.shape[1]):
        counts[1, PRIOR, lane], counts[0, PRIOR, lane] = onward[0, lane, 0], onward[0, lane, 1]
        onward[0, lane, 0] = onward[0, lane, 1] = 0
    return counts
