"""The DBN's filter: what one answer does to a learner's beliefs."""

from typing import NamedTuple

import numpy as np

from ktsim.models.base import is_right
from ktsim.models.bayesian import hmm
from ktsim.models.bayesian.propagation import (
    DOWN,
    EVIDENCE,
    GUESS,
    INITIAL,
    LEARN,
    LEARNED,
    PRIOR,
    SLIP,
    SWEEPS,
    Graph,
    explain,
    propagate,
    rate,
    weigh,
)
from ktsim.models.compiled import Asked, each_chance, inlined, kernel


class Filter(NamedTuple):
    graph: Graph
    by_skill: np.ndarray
    beliefs: np.ndarray  # [learners, slots, 3]
    messages: np.ndarray  # [learners, edges, 2]
    slots: np.ndarray
    # Filled in, for each row's skills:
    readiness: np.ndarray  # P(ready), were the skill still unknown
    others: np.ndarray  # as in `hmm.after_answer`


@inlined
def _own_chance(by_skill: np.ndarray, skill: int, known: float, answer: int) -> float:
    return hmm.chance_of(answer, known, by_skill[skill, GUESS], by_skill[skill, SLIP])


@inlined
def known_by_now(beliefs: np.ndarray, slot: int) -> float:
    return beliefs[slot, INITIAL] + (1 - beliefs[slot, INITIAL]) * beliefs[slot, LEARNED]


@inlined
def take_answer(
    by_skill: np.ndarray, beliefs: np.ndarray, skill: int, slot: int, answer: int, others: float
) -> None:
    guess, slip, learned = by_skill[skill, GUESS], by_skill[skill, SLIP], beliefs[slot, LEARNED]
    ratio = hmm.chance_of(answer, 1.0, guess, slip) + others
    ratio /= hmm.chance_of(answer, learned, guess, slip) + others
    beliefs[slot, EVIDENCE] = min(max(beliefs[slot, EVIDENCE] * ratio, 1e-200), 1e200)
    beliefs[slot, LEARNED] = hmm.after_answer(answer, learned, guess, slip, others)


@inlined
def practise(
    by_skill: np.ndarray, beliefs: np.ndarray, skill: int, slot: int, ready: float
) -> None:
    learn = rate(by_skill, skill, LEARN, ready)
    beliefs[slot, LEARNED] = hmm.after_practice(beliefs[slot, LEARNED], learn, 0.0)


@inlined
def _is_within(span: np.ndarray, skill: int, begin: int, end: int) -> bool:
    first, last = span[skill, 0], span[skill, 1]
    return begin <= first < last <= end


@kernel
def _take_jointly(
    model: Filter,
    asked: Asked,
    learner: int,
    item: int,
    answer: int,
    total: float,
    begin: int,
    end: int,
) -> None:
    """An answer on several skills of one component, each of which would pass it on to the rest.

    The posterior is a mixture: one part for each skill that may have decided the answer. Every
    skill of the component gets its marginals in that mixture.
    """
    graph, by_skill = model.graph, model.by_skill
    beliefs, messages = model.beliefs[learner], model.messages[learner]
    shifts, gains = np.zeros(end - begin), np.zeros(asked.skill_counts[item])
    for k in range(len(gains)):
        skill, slot = asked.skills[item, k], model.slots[item, k]
        if _is_within(graph.span, skill, begin, end):
            share = _own_chance(by_skill, skill, known_by_now(beliefs, slot), answer) / total
            part = beliefs[: graph.slots.max() + 1].copy()
            take_answer(by_skill, part, skill, slot, answer, 0.0)
            propagate(graph, by_skill, part, messages.copy(), begin, end, SWEEPS)
            gains[k] = (
                share * (1 - part[slot, INITIAL]) * (part[slot, LEARNED] - beliefs[slot, LEARNED])
            )
            for at, moved in enumerate(graph.slots[begin:end]):
                shifts[at] += share * (part[moved, INITIAL] - beliefs[moved, INITIAL])
    for at, moved in enumerate(graph.slots[begin:end]):
        beliefs[moved, INITIAL] = min(
            max(beliefs[moved, INITIAL] + shifts[at], 1 - hmm.SURE), hmm.SURE
        )
    for k, slot in enumerate(model.slots[item, : len(gains)]):
        if gains[k]:
            learned = beliefs[slot, LEARNED] + gains[k] / (1 - beliefs[slot, INITIAL])
            beliefs[slot, LEARNED] = min(max(learned, 0.0), hmm.SURE)
    explain(graph, by_skill, beliefs, messages, begin, end)


@inlined
def _total(
    by_skill: np.ndarray, beliefs: np.ndarray, skills: np.ndarray, slots: np.ndarray, answer: int
) -> float:
    """The sum of a question's skills' chances of this answer."""
    total = 0.0
    for k in range(len(skills)):
        total += _own_chance(by_skill, skills[k], known_by_now(beliefs, slots[k]), answer)
    return total


@inlined
def _chance(model: Filter, asked: Asked, learner: int, row: int) -> float:
    item = asked.items[row]
    own = asked.skills[item, : asked.skill_counts[item]]
    return _total(model.by_skill, model.beliefs[learner], own, model.slots[item], 1) / len(own)


@kernel
def chances(model: Filter, asked: Asked) -> np.ndarray:
    return each_chance(_chance, model, asked)


@kernel
def run(model: Filter, asked: Asked, cutoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `each_answer`, written out: an inlined update with this many branches would count
    references to every array of the model, which doubles its cost."""
    graph, by_skill, all_beliefs, messages, slots, readiness, others = model
    parent, edges, _, _, span = graph
    _, skills, skill_counts, items, _, offsets = asked

    def chance_of_ready(learner: int, skill: int) -> float:
        all_initial, all_known = 1.0, 1.0
        for edge in range(edges[skill], edges[skill + 1]):
            initial = messages[learner, edge, DOWN]
            all_initial *= initial
            all_known *= initial + (1 - initial) * all_beliefs[learner, parent[edge], LEARNED]
        # Not knowing the skill from the start is itself a sign of not having been ready.
        odds = (1 - by_skill[skill, PRIOR + 1]) / (1 - by_skill[skill, PRIOR])
        return (all_known + (odds - 1) * all_initial) / (1 + (odds - 1) * all_initial)

    p, answers = np.empty(len(cutoffs), np.float32), np.empty(len(cutoffs), np.int8)
    for learner in range(len(offsets) - 1):
        beliefs = all_beliefs[learner]
        for row in range(offsets[learner], offsets[learner + 1]):
            item, count = items[row], skill_counts[items[row]]
            p[row] = _total(by_skill, beliefs, skills[item, :count], slots[item], 1) / count
            answers[row] = _is_right(p[row], cutoffs[row])
            answer = answers[row]
            total = _total(by_skill, beliefs, skills[item, :count], slots[item], answer)
            for k in range(count):
                skill, known = skills[item, k], known_by_now(beliefs, slots[item, k])
                readiness[row, k] = chance_of_ready(learner, skill)
                others[row, k] = max(total - _own_chance(by_skill, skill, known, answer), 0.0)
            for k in range(count):
                skill, slot = skills[item, k], slots[item, k]
                begin, end = span[skill, 0], span[skill, 1]
                earlier = later = False  # skills of the question, in the same component
                for other in range(count):
                    if _is_within(span, skills[item, other], begin, end):
                        earlier, later = earlier or other < k, later or other > k
                if later and not earlier:
                    _take_jointly(model, asked, learner, item, answer, total, begin, end)
                elif not earlier:
                    take_answer(by_skill, beliefs, skill, slot, answer, others[row, k])
                    if begin < end:
                        propagate(graph, by_skill, beliefs, messages[learner], begin, end, SWEEPS)
                    else:
                        weigh(by_skill, beliefs, skill, slot, 1.0)
                practise(by_skill, beliefs, skill, slot, readiness[row, k])
    return p, answers


_is_right = inlined(is_right)
