"""What the logged tutor remembers of a learner, and the kinds of move that it makes.

A topic is a set of skills. The same functions follow real learners in the fit, and generated ones.
They take records and single arrays, as a kernel would count references to every array of a tuple.
"""

from typing import Any, NamedTuple

import numpy as np

from ktsim.models.compiled import inlined

# The next question is the same one; one of the same topic, or of an earlier topic, that the learner
# has or has not seen; or one of a new topic. Or there is none.
AGAIN, STAY_NEW, STAY_SEEN, BACK_NEW, BACK_SEEN, ONWARD, END = range(7)
MOVES = 7

MOST_TOPICS_RECALLED = 1024
MOST_QUESTIONS_RECALLED = 1 << 15
MOST_TOLD_APART = 2000  # questions or topics, the most answered first; the rest share their odds
STREAKS, SIZES, SHARES = 6, 12, 8  # how many bands each kind of count has
# 0 to 4 stay as they are, and then each band is about half as wide again.
BANDS = np.array([0, 1, 2, 3, 4, *(2.5 * np.log(np.arange(5, 56)) + 1)], np.uint8)

Learner = Any  # a record of LEARNER
LEARNER = np.dtype(
    [
        ("stream", "u8"),  # of random numbers, for a generated learner
        ("answers", "i4"),
        ("rights", "i4"),
        ("wrongs_in_a_row", "i4"),
        ("question", "i4"),  # the last, with its answer and the move to it
        ("answer", "i4"),
        ("move", "i4"),
        ("topic", "i4"),  # of that question, with the right answers in a row and questions seen
        ("streak", "i4"),
        ("questions", "i4"),
        ("run", "i4"),  # answers since the topic changed
        ("last_run", "i4"),
        ("topics", "i4"),
        ("backs", "i4"),
    ],
    align=True,
)
VISIT = np.dtype([("topic", "i4"), ("streak", "i2"), ("questions", "i2")])


class Course(NamedTuple):
    topic_of: np.ndarray  # [questions + 1]
    set_of: np.ndarray  # [questions + 1] see sets.py
    topic_sizes: np.ndarray  # [topics]
    stages: np.ndarray  # [longest history + 1] bands that are narrow where many learners stop


class Memory(NamedTuple):
    learners: np.ndarray  # [learners] of LEARNER
    # [learners, depths] of VISIT: topics as they were left, the latest at depth 1
    visits: np.ndarray
    seen: np.ndarray  # [learners, questions / 8] a bit for each question

    @classmethod
    def of(cls, course: Course, count: int) -> "Memory":
        topics = min(len(course.topic_sizes), MOST_TOPICS_RECALLED)
        questions = min(len(course.topic_of), MOST_QUESTIONS_RECALLED)
        seen = np.zeros((count, (questions + 7) // 8), np.uint8)
        return cls(np.zeros(count, LEARNER), np.zeros((count, topics), VISIT), seen)


def cue_sizes(course: Course) -> list[int]:
    """How many values each of `read_cues` takes."""
    return [
        min(len(course.topic_sizes), MOST_TOLD_APART + 1) * STREAKS,
        min(len(course.topic_of), MOST_TOLD_APART + 1),
        int(course.stages.max()) + 1,
        SIZES * STREAKS * 2,
        MOVES * STREAKS,
        SHARES * SIZES,
        SIZES * STREAKS,
        (SHARES + 1) * SIZES,
        SHARES * SIZES,
        min(len(course.topic_sizes), MOST_TOLD_APART + 1) * SIZES,
        (min(int(course.set_of.max()), MOST_TOLD_APART) + 1) * STREAKS,
        SIZES * SIZES,
        SIZES * SIZES,
        SIZES * SIZES,
    ]


@inlined
def read_cues(learner: Learner, topic_size: int, own_set: int, stage: int) -> tuple[int, ...]:
    """What the next move depends on."""
    streak, topic = min(learner.streak, STREAKS - 1), min(learner.topic, MOST_TOLD_APART)
    moves, run, so_far = learner.topics + learner.backs, band(learner.run), learner.answers
    return (
        topic * STREAKS + streak,
        min(learner.question, MOST_TOLD_APART),
        stage,
        (run * STREAKS + streak) * 2 + learner.answer,
        learner.move * STREAKS + streak,
        _share(learner.rights, so_far + 1) * SIZES + band(so_far // 4),
        band(int(so_far / moves)) * STREAKS + streak,
        min(_share(learner.questions, topic_size), SHARES) * SIZES + band(topic_size),
        _share(learner.backs, moves + 1) * SIZES + band(learner.topics),
        topic * SIZES + run,
        min(own_set, MOST_TOLD_APART) * STREAKS + streak,
        band(learner.last_run) * SIZES + run,
        band(learner.wrongs_in_a_row) * SIZES + band(so_far // 4),
        band(learner.topics) * SIZES + band(so_far // 2),
    )


@inlined
def band(count: int) -> int:
    return np.int64(BANDS[min(count, len(BANDS) - 1)])  # type: ignore[return-value]


@inlined
def _share(part: int, whole: int) -> int:
    return int(SHARES * part / whole)  # quicker than a division of integers


@inlined
def depth_of(learner: Learner, visits: np.ndarray, who: int, topic: int) -> int:
    """How many other topics have come since this one, or -1 if it is new."""
    depth, recalled = int(topic != learner.topic), min(learner.topics, visits.shape[1])
    while 0 < depth < recalled and visits[who, depth].topic != topic:
        depth += 1
    return depth if depth < recalled else -1


@inlined
def bit_of(question: int) -> tuple[int, int]:
    """Its byte in a row of `seen`, and its mask there."""
    return question % MOST_QUESTIONS_RECALLED // 8, 1 << question % 8


@inlined
def move_to(learner: Learner, question: int, depth: int, is_seen: bool) -> int:
    if depth < 0:
        return ONWARD
    return AGAIN if question == learner.question else (BACK_NEW if depth else STAY_NEW) + is_seen


@inlined
def change_topic(learner: Learner, visits: np.ndarray, who: int, topic: int, depth: int) -> None:
    """To the one at this depth, or to a new one."""
    left, found = visits[who, 0], visits[who, max(depth, 0)]
    left.topic, left.streak, left.questions = learner.topic, learner.streak, learner.questions
    learner.streak, learner.questions = found.streak * (depth > 0), found.questions * (depth > 0)
    for place in range(depth if depth > 0 else min(learner.topics, visits.shape[1] - 1), 0, -1):
        visits[who, place] = visits[who, place - 1]
    learner.topic, learner.last_run, learner.run = topic, learner.run, 0
    learner.topics += depth < 0
    learner.backs += depth > 0


@inlined
def note_question(learner: Learner, question: int, move: int) -> None:
    learner.question, learner.move = question, move
    learner.questions += move in (STAY_NEW, BACK_NEW, ONWARD)
    learner.run += 1


@inlined
def note_answer(learner: Learner, answer: int) -> None:
    learner.answer = answer
    learner.streak = min(learner.streak + 1, STREAKS) * answer
    learner.wrongs_in_a_row = (learner.wrongs_in_a_row + 1) * (1 - answer)
    learner.answers += 1
    learner.rights += answer


@inlined
def return_cell(depth: int, recalled: int, streak: int) -> tuple[int, int, int]:
    """What a return to the topic at this depth depends on, once the later ones are passed over."""
    return band(depth), band(recalled - 1 - depth), min(streak, STREAKS - 1)
