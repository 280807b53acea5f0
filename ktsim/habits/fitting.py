"""The habits of a log's tutor, as counts over all learners.

A step from one question or topic to another is kept only if several learners took it, so that no
one's path can be read back.
"""

import numpy as np
import pandas as pd

from ktsim.data.sequences import Sequences, offsets_of, shards
from ktsim.data.vocabulary import Vocabulary
from ktsim.habits import memory as mind
from ktsim.habits.lotteries import BLANK, Lotteries, Lottery
from ktsim.habits.memory import BACK_NEW, END, MOVES, ONWARD, Course, Memory
from ktsim.habits.sets import find_sets
from ktsim.habits.tutor import Habits
from ktsim.models.compiled import kernel

FEWEST_LEARNERS = 3  # who took a step, for it to be kept
STAGES = 64
SWEEPS = 10
SHRINKAGE = 1.0  # pseudo-moves that pull each factor toward 1
SPARE = 0.02  # of its answers, a question's weight where kept steps account for them all


def fit_habits(vocabulary: Vocabulary, train: Sequences) -> Habits:
    course, questions = _course(vocabulary, train), train.bank.question[train.items]
    sizes = mind.cue_sizes(course)
    cues, moves = np.empty((len(questions), len(sizes)), np.int32), np.empty_like(questions)
    returns = np.zeros((2, mind.SIZES, mind.SIZES, mind.STREAKS))
    for learners in shards(train.lengths, len(questions), most=1024):
        memory = Memory.of(course, learners.stop - learners.start)
        offsets = train.offsets[learners.start : learners.stop + 1]
        _follow(course, memory, offsets, questions, train.answers, cues, moves, returns)

    following = np.where(np.roll(train.steps == 0, -1), END, np.roll(moves, -1))
    cue_offsets = offsets_of(np.array(sizes))
    odds = np.ones((cue_offsets[-1], MOVES))
    odds[: sizes[0]] = np.bincount(following, minlength=MOVES) / len(following) + 1e-9
    _scale_to_fit(odds, cue_offsets, cues, following)
    chances = (returns[0] + 0.5) / (returns[1] + 1)
    lotteries = _lotteries(course, vocabulary.attempts, train, moves)
    return Habits(course, odds.astype(np.float32), cue_offsets[:-1], chances, lotteries)


def _lotteries(
    course: Course, attempts: np.ndarray, train: Sequences, moves: np.ndarray
) -> Lotteries:
    """In the tutor's order. Each is of the steps that those before it have left to their blanks."""
    questions, owners, is_later = train.bank.question[train.items], train.owners, train.steps > 0
    before, topics = np.roll(questions, 1) * is_later, course.topic_of[questions]
    size, count, every = len(attempts) * MOVES, len(course.topic_sizes), np.ones(len(moves), bool)
    after_question, rare = _common_steps(before * MOVES + moves, questions, owners, every, size)
    rows = course.set_of[before] * MOVES + moves
    # A step within a set is kept however rare: it does not say which question came before.
    within = course.set_of[before] == course.set_of[questions]
    after_set, rare = _common_steps(rows, questions, owners, rare, size, within)
    rows = course.topic_of[before]
    after_topic, opens = _common_steps(rows, topics, owners, rare & (moves == ONWARD), count)

    # Every question and topic has some chance, even if no training learner met it.
    usual, own_topics = attempts[1:] + 0.1, course.topic_of[1:]
    weights = np.bincount(is_later * count + topics, opens, 2 * count)
    weights += np.tile(np.bincount(own_topics, usual / usual.sum()), 2)
    opening = Lottery(np.arange(2).repeat(count), np.tile(np.arange(count), 2), weights, 2)
    places = (moves < BACK_NEW) * len(usual) + questions - 1
    weights = np.bincount(places, rare, 2 * len(usual)) + np.tile(SPARE * usual, 2)
    rows, numbers = np.append(2 * own_topics, 2 * own_topics + 1), np.arange(1, len(attempts))
    in_topic = Lottery(rows, np.tile(numbers, 2), weights, 2 * count)
    waits = _waits(moves[is_later], train.waits[is_later])
    return Lotteries.of(after_question, after_set, after_topic, opening, in_topic, waits)


def _course(vocabulary: Vocabulary, train: Sequences) -> Course:
    # Numbered as the questions are, so the most answered come first. Topic 0 is the start.
    sets = np.unique(vocabulary.usual.skills, axis=0, return_inverse=True)[1].ravel()
    topic_of = pd.factorize(sets)[0]
    lengths = np.quantile(train.lengths, np.linspace(0, 1, STAGES + 1), method="lower")
    edges = np.unique([*lengths, *lengths + 1, *2 ** np.arange(24)])
    stages = edges.searchsorted(np.arange(lengths[-1] + 1), side="right")
    set_of = find_sets(topic_of, train.bank.question[train.items], train.owners)
    return Course(topic_of.astype(np.int32), set_of.astype(np.int32), np.bincount(topic_of), stages)


@kernel
def _follow(
    course: Course,
    memory: Memory,
    offsets: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
    cues: np.ndarray,
    moves: np.ndarray,
    returns: np.ndarray,
) -> None:
    """Fill in the move to each row and the cues after it; count returns, and chances of one."""
    (topic_of, set_of, topic_sizes, stages), (learners, visits, seen) = course, memory
    for who, learner in enumerate(learners):
        for row in range(offsets[who], offsets[who + 1]):
            question, topic = questions[row], topic_of[questions[row]]
            depth, (byte, bit) = mind.depth_of(learner, visits, who, topic), mind.bit_of(question)
            moves[row] = mind.move_to(learner, question, depth, seen[who, byte] & bit > 0)
            recalled = min(learner.topics, visits.shape[1])
            for passed in range(1, depth + 1):
                cell = mind.return_cell(passed, recalled, visits[who, passed].streak)
                returns[0, cell[0], cell[1], cell[2]] += passed == depth
                returns[1, cell[0], cell[1], cell[2]] += 1
            if depth:
                mind.change_topic(learner, visits, who, topic, depth)
            mind.note_question(learner, question, moves[row])
            mind.note_answer(learner, answers[row])
            seen[who, byte] |= bit
            cues[row] = mind.read_cues(
                learner, topic_sizes[topic], set_of[question], stages[learner.answers]
            )


@kernel
def _scale_to_fit(
    factors: np.ndarray, offsets: np.ndarray, cues: np.ndarray, moves: np.ndarray
) -> None:
    """Iterative proportional fitting: cue by cue, make the expected moves match the real ones."""
    origin, change = factors.copy(), factors.astype(np.float32)
    odds, last = np.ones((len(moves), MOVES), np.float32), 0  # each row's, but for the last change
    for turn in range(SWEEPS * cues.shape[1]):
        cue = turn % cues.shape[1]
        real, expected = np.zeros(factors.shape), np.zeros(factors.shape)
        for row in range(len(moves)):
            total, at, changed = 0.0, offsets[cue] + cues[row, cue], offsets[last] + cues[row, last]
            for move in range(MOVES):
                odds[row, move] *= change[changed, move]
                total += odds[row, move]
            real[at, moves[row]] += 1
            for move in range(MOVES):
                expected[at, move] += odds[row, move] / total
        for at in range(offsets[cue], offsets[cue + 1]):
            for move in range(MOVES):
                pull = SHRINKAGE * factors[at, move] / origin[at, move]
                change[at, move] = (real[at, move] + SHRINKAGE) / (expected[at, move] + pull)
                factors[at, move] *= change[at, move]
        last = cue


def _common_steps(
    rows: np.ndarray,
    values: np.ndarray,
    owners: np.ndarray,
    among: np.ndarray,
    size: int,
    harmless: np.ndarray | bool = False,
) -> tuple[Lottery, np.ndarray]:
    """Also which of the steps were too rare to keep."""
    taken = rows.astype(np.int64) << 32 | values
    steps = pd.Series(owners[among]).groupby(taken[among]).agg(["size", "nunique"])
    is_harmless = steps.index.isin(taken[among & harmless])
    kept = steps["size"][(steps["nunique"] >= FEWEST_LEARNERS) | is_harmless]
    keys, left = kept.index.to_numpy(), among & (kept.index.get_indexer(taken) < 0)
    filled = np.unique(keys >> 32)
    blanks = np.bincount(rows[left], minlength=size)[filled] + 0.5
    values = np.append(keys & 0xFFFFFFFF, np.full(len(filled), BLANK))
    return Lottery(np.append(keys >> 32, filled), values, np.append(kept, blanks), size), left


def _waits(moves: np.ndarray, waits: np.ndarray) -> Lottery:
    """The mean wait in bands that are each a fifth longer than the last."""
    bands = pd.Series(waits).groupby([moves, (5 * np.log1p(waits)).astype(int)])
    table = bands.agg(["mean", "size"])
    rows = table.index.get_level_values(0).to_numpy(np.int64)
    return Lottery(rows, table["mean"].to_numpy(), table["size"].to_numpy(), MOVES)
