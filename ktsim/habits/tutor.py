"""The logged tutor at work: it draws a kind of move, then a question of that kind, then a wait."""

from typing import NamedTuple

import numpy as np

from ktsim.habits import memory as mind
from ktsim.habits.lotteries import ALIAS, BLANK, CHANCE, VALUE, WHOLE, Lotteries
from ktsim.habits.memory import (
    AGAIN,
    BACK_NEW,
    BACK_SEEN,
    END,
    MOVES,
    ONWARD,
    Course,
    Learner,
    Memory,
)
from ktsim.models.compiled import inlined, kernel
from ktsim.simulation.classroom import STOP
from ktsim.streams import STRIDE, new_streams, uniform

TRIES = 24  # at a question of the kind; the last stands, whatever it is

# The kinds of lottery, with what they draw and by what.
(
    AFTER_QUESTION,  # questions, by the question before and the move
    AFTER_SET,  # questions, by the set before and the move
    AFTER_TOPIC,  # new topics, by the topic before
    OPENING,  # new topics: a learner's first, then later ones
    IN_TOPIC,  # questions, by their topic and whether the learner is there already
    WAITS,  # seconds, by move
) = range(6)


class Habits(NamedTuple):
    course: Course
    odds: np.ndarray  # [values of all cues, MOVES] factors, which multiply
    cue_offsets: np.ndarray
    returns: np.ndarray  # the chance of a return, by `return_cell`
    lotteries: Lotteries


class Next(NamedTuple):
    questions: np.ndarray  # items of the vocabulary's usual bank, or STOP
    is_first: np.ndarray  # the learner has not met the question before
    waits: np.ndarray


def new_class(habits: Habits, count: int, rng: np.random.Generator) -> Memory:
    memory = Memory.of(habits.course, count)
    memory.learners["stream"] = new_streams(rng, count)
    return memory


@kernel
def advance(
    habits: Habits, memory: Memory, seated: np.ndarray, last: np.ndarray, answers: np.ndarray
) -> Next:
    """Take in these learners' answers to their `last` questions, which are 0 before the first, and
    choose the next. The parts are closures, which use arrays without counting references."""
    (topic_of, set_of, topic_sizes, stages), factors, cue_offsets, returns, lotteries = habits
    first_rows, offsets, tickets = lotteries
    learners, visits, seen = memory
    odds = np.empty(MOVES, np.float32)

    def draw(learner: Learner, kind: int, row: int) -> int:
        begin, end = offsets[first_rows[kind] + row], offsets[first_rows[kind] + row + 1]
        if begin == end:
            return BLANK
        at = begin + int(_random(learner) * (end - begin))
        return tickets[at, VALUE if _random(learner) * WHOLE < tickets[at, CHANCE] else ALIAS]

    def draw_move(learner: Learner) -> int:
        cues = mind.read_cues(
            learner, topic_sizes[learner.topic], set_of[learner.question], stages[learner.answers]
        )
        odds[:] = 1
        for cue in range(len(cues)):
            at = np.uint64(cue_offsets[cue] + cues[cue])
            for move in range(MOVES):
                odds[move] *= factors[at, move]
        for move in range(1, MOVES):
            odds[move] += odds[move - 1]
        drawn, luck = 0, _random(learner) * odds[END]
        for move in range(END):
            drawn += odds[move] <= luck
        return drawn

    def draw_topic(learner: Learner, who: int, move: int) -> int:
        topic, recalled = learner.topic, min(learner.topics, visits.shape[1])
        if move == ONWARD:
            topic = draw(learner, AFTER_TOPIC, topic)
            if topic == BLANK:
                topic = draw(learner, OPENING, min(learner.answers, 1))
        elif move in (BACK_NEW, BACK_SEEN):
            for depth in range(1, recalled):
                topic, streak = visits[who, depth].topic, visits[who, depth].streak
                if _random(learner) < returns[mind.return_cell(depth, recalled, streak)]:
                    break
        return topic

    def draw_question(learner: Learner, who: int, move: int) -> int:
        question = learner.question
        if move != AGAIN:
            question = draw(learner, AFTER_QUESTION, learner.question * MOVES + move)
        if question == BLANK:
            question = draw(learner, AFTER_SET, set_of[learner.question] * MOVES + move)
        if question == BLANK:
            topic = draw_topic(learner, who, move)
            question = draw(learner, IN_TOPIC, 2 * topic + (topic == learner.topic))
        return question

    count = len(seated)
    questions, waits = np.full(count, STOP, np.int32), np.zeros(count, np.float32)
    is_first = np.zeros(count, np.bool_)
    for seat, who in enumerate(seated):
        if last[seat] == STOP:
            continue
        learner, wanted = learners[who], ONWARD
        if last[seat]:
            mind.note_answer(learner, answers[seat])
            wanted = END if learner.answers == len(stages) - 1 else draw_move(learner)
            if wanted == END:
                continue
            waits[seat] = max(draw(learner, WAITS, wanted), 0)
        for _ in range(TRIES):
            question = draw_question(learner, who, wanted)
            depth = mind.depth_of(learner, visits, who, topic_of[question])
            byte, bit = mind.bit_of(question)
            move = mind.move_to(learner, question, depth, seen[who, byte] & bit > 0)
            if move == wanted:
                break
        if depth:
            mind.change_topic(learner, visits, who, topic_of[question], depth)
        mind.note_question(learner, question, move)
        questions[seat], is_first[seat] = question, not seen[who, byte] & bit
        seen[who, byte] |= bit
    return Next(questions, is_first, waits)


@inlined
def _random(learner: Learner) -> float:
    learner.stream += STRIDE
    return uniform(learner.stream)
