"""The step of stepping.py for the CPU: one learner at a time, in loops over the same formulas."""

import numpy as np

from ktsim.models.base import is_right
from ktsim.models.compiled import inlined, kernel
from ktsim.models.latent import evidence, practice
from ktsim.models.latent.belief import ASIDE, TIMESCALES
from ktsim.models.latent.elementary import decay
from ktsim.models.latent.packing import Layout, Learners, Table, Work
from ktsim.models.latent.practice import COUNT, RECENT
from ktsim.models.latent.units import WAYS, bucket

GRASP, TALLIES = ASIDE, ASIDE + 1  # places in a unit's memory
_is_right = inlined(is_right)


@kernel
def answer(
    state: Learners,
    table: Table,
    layout: Layout,
    items: np.ndarray,
    waits: np.ndarray,
    offsets: np.ndarray,
    cutoffs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """P(correct) and the answer on each item of each learner's list. With no cutoffs, nobody
    answers, and nothing changes."""
    p, answers = np.empty(len(items), np.float32), np.empty(len(cutoffs), np.int8)
    traits, units = table.loadings.shape[1], table.units.shape[1]
    t, u = np.zeros((10, traits + 2)), np.zeros((4, units))
    slots, tallies = np.zeros(units, np.int64), np.zeros((units, len(layout.tally_rates)))
    by_trait = t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9]
    by_unit = slots, u[0], u[1], u[2], u[3], tallies
    work = Work(*(by_trait + by_unit))
    drift_time = -1.0
    for learner in range(len(offsets) - 1):
        for row in range(offsets[learner], offsets[learner + 1]):
            item, now = items[row], state.now[learner] + waits[row]
            if now - state.asked_at[learner] != drift_time:  # nearly always, it is the pace
                drift_time = now - state.asked_at[learner]
                for trait in range(len(table.rates)):
                    work.kept[trait] = decay(table.rates[trait] * drift_time)
                    work.fresh[trait] = 1 - work.kept[trait] ** 2
            count = _count_units(table, layout, item)
            grasped, link_kept = _recall(state, table, layout, work, learner, item, count, now)
            ease, sudden = _practised_ease(state, table, layout, work, learner, item, count)
            mean, variance, link = _moments(state, table, work, learner, item, count)
            link, lift = link * link_kept, table.lift[item]
            seen = evidence.forecast(ease + mean, variance, link, grasped, lift)
            p[row] = evidence.chance(seen, table.guess[item], table.span[item])
            if len(cutoffs):
                answers[row] = _is_right(p[row], cutoffs[row])
                given = evidence.offset(answers[row], table.guess[item], table.span[item])
                learnt = evidence.lesson(seen, given)
                _claim(state, table, work, learner, item, count, now)
                for place in range(count):
                    work.missed[place] = decay(table.grasp_speeds[item, place] * sudden)
                _update(state, table, layout, work, learner, item, count, seen, learnt, link_kept)
                _practise(state, table, work, learner, item, count, learnt.shift)
                for place in range(state.at_hand.shape[1]):
                    state.at_hand[learner, place] = table.units[item, place]
                state.asked_at[learner], state.now[learner] = now, now + layout.pace
                state.answered[learner] += 1
    return p, answers


@inlined
def _count_units(table: Table, layout: Layout, item: int) -> int:
    count = layout.first_skill + 1
    for place in range(count, table.units.shape[1]):
        count += table.units[item, place] > 0
    return count


@inlined
def _find(held: np.ndarray, learner: int, unit: int) -> int:
    """As `Units.find`."""
    slots = held.shape[1]
    first, found = bucket(unit, max(slots, WAYS)), 0 if slots else unit
    for slot in range(first, first + (WAYS if slots and unit else 0)):
        found += slot * (held[learner, slot] == unit)
    return found


@inlined
def _claim(
    state: Learners, table: Table, work: Work, learner: int, item: int, count: int, now: float
) -> None:
    """As `Units.claim`."""
    for place in range(count):
        state.last[learner, work.slots[place]] = now
    for place in range(count):
        unit = table.units[item, place]
        if unit and not work.slots[place]:
            stalest = first = bucket(unit, state.held.shape[1])
            for slot in range(first, first + WAYS):
                if state.last[learner, slot] < state.last[learner, stalest]:
                    stalest = slot
            work.slots[place], state.held[learner, stalest] = stalest, unit
            state.last[learner, stalest] = now


@inlined
def _recall(
    state: Learners,
    table: Table,
    layout: Layout,
    work: Work,
    learner: int,
    item: int,
    count: int,
    now: float,
) -> tuple[float, float]:
    """What is left of each unit's memory. Returns P(grasped), and the share kept of its link."""
    grasped = link_kept = 0.0
    for place in range(count):
        unit = table.units[item, place]
        slot = _find(state.held, learner, unit)
        gap = now - state.last[learner, slot]
        is_met, first = (
            state.memory[learner, slot, TALLIES + COUNT] > 0,
            len(table.rates) + place * TIMESCALES,
        )
        stays = place <= layout.first_skill and is_met and state.at_hand[learner, place] == unit
        for scale in range(TIMESCALES):
            left = decay(table.own_rates[place, scale] * gap) if is_met else 0.0
            kept, back = left * stays, left * (not stays)
            work.kept[first + scale] = kept
            work.intercepts[first + scale] = back * state.memory[learner, slot, scale]
            work.slopes[first + scale] = back * state.memory[learner, slot, TIMESCALES + scale]
            explained = back * back * state.memory[learner, slot, 2 * TIMESCALES + scale]
            work.fresh[first + scale] = 1 - kept * kept - explained
        left = decay(table.grasp_rate[0] * gap) if is_met else 0.0
        grasp = table.at_first[0] + left * (state.memory[learner, slot, GRASP] - table.at_first[0])
        work.slots[place], work.gaps[place], work.grasps[place] = slot, gap, grasp
        grasped += table.grasp_shares[item, place] * grasp
        link_kept += left * stays * (table.grasp_shares[item, place] == 1)
        for tally in range(work.tallies.shape[1]):
            left = decay(layout.tally_rates[tally] * gap) if is_met and tally >= RECENT else 1.0
            work.tallies[place, tally] = left * state.memory[learner, slot, TALLIES + tally]
        work.head_starts[place] = 0
        for parent in range(table.before.shape[1]):
            slot = _find(state.held, learner, table.before[item, parent, place])
            ready = practice.readiness(state.memory[learner, slot, TALLIES + COUNT])
            work.head_starts[place] += table.before_shares[item, parent, place] * ready
    return grasped, link_kept


@inlined
def _practised_ease(
    state: Learners, table: Table, layout: Layout, work: Work, learner: int, item: int, count: int
) -> tuple[float, float]:
    """The ease with what practice has added, and the weight of the sudden curve."""
    world, learnt = state.world[learner], 0.0
    for curve in range(table.gain.shape[1]):
        learnt -= table.learning[world, curve] * table.gain[item, curve] * table.usual[item, curve]
    for curve in range(layout.warm_up, table.gain.shape[1]):
        learnt += table.learning[world, curve] * practice.rise(
            layout.constants[curve] * state.answered[learner]
        )
    for place in range(count):
        unit = work.tallies[place, COUNT], work.gaps[place], work.head_starts[place]
        speed, heights, first, end = table.speeds[item, place], 0.0, 1, layout.skill_curves
        if place < layout.first_skill:
            first, end = layout.skill_curves, layout.warm_up
        if unit[0] + unit[2] == 0:  # every curve starts at 0
            end = 0
        for curve in range(first, end):
            weight = table.learning[world, curve] * table.gain[item, curve]
            if weight:
                tally, constant = layout.tallies[curve], layout.constants[curve]
                amount = work.tallies[place, tally]
                heights += weight * practice.height(tally, constant, amount, speed, unit)
        learnt += table.shares[item, place] * heights
    doubt = table.skill_gains[table.doubt_row[item], world]
    return table.ease[item] + doubt * learnt, doubt * table.sudden[world] * table.gain[item, 0]


@inlined
def _moments(
    state: Learners, table: Table, work: Work, learner: int, item: int, count: int
) -> tuple[float, float, float]:
    """The traits' part in the strength: its mean, variance, and covariance with the grasp."""
    size, mean, variance, through_ability = state.belief.shape[2], 0.0, 0.0, 0.0
    for trait in range(len(table.rates) + count * TIMESCALES):
        loading = table.loadings[item, trait]
        work.back[trait] = work.kept[trait] * loading
        through_ability += work.slopes[trait] * loading
        mean += work.intercepts[trait] * loading
        variance += work.fresh[trait] * loading * loading
    work.back[0] += through_ability
    for row in range(size + 2):
        total, is_used = 0.0, row >= size or work.kept[row] > 0
        for trait in range(size if is_used else 0):
            total += state.belief[learner, row, trait] * work.back[trait]
        work.product[row] = total
    for trait in range(size):
        variance += work.product[trait] * work.back[trait]
    return mean + work.product[size], table.noise[item] + variance, work.product[size + 1]


@inlined
def _update(
    state: Learners,
    table: Table,
    layout: Layout,
    work: Work,
    learner: int,
    item: int,
    count: int,
    seen: evidence.Forecast,
    learnt: evidence.Lesson,
    link_kept: float,
) -> None:
    """Move the belief, and set the own traits aside. Those past its size were never `kept`."""
    belief, size, general = state.belief, state.belief.shape[2], len(table.rates)
    traits, alone = general + count * TIMESCALES, count == layout.first_skill + 1
    old_mean, old_variance = belief[learner, size, 0], belief[learner, 0, 0]
    old_link, missed = belief[learner, size + 1, 0], work.missed[count - 1] * alone
    for trait in range(traits):
        kept, slope, at = work.kept[trait], work.slopes[trait], min(trait, size - 1)
        link = (kept * belief[learner, size + 1, at] + slope * old_link) * link_kept
        covariance = kept * work.product[at] + slope * work.product[0]
        covariance += work.fresh[trait] * table.loadings[item, trait]
        work.lean[trait], work.gain[trait] = link / seen.spread, covariance - link * seen.tilt
        work.shared[trait] = kept * belief[learner, 0, at] + slope * old_variance
        work.link[trait] = link
    for trait in range(traits):
        kept, slope, at = work.kept[trait], work.slopes[trait], min(trait, size - 1)
        lean, gain, shared = work.lean[trait], work.gain[trait], work.shared[trait]
        by_lean, by_gain = evidence.steps(learnt, lean, gain)
        mean = kept * belief[learner, size, at] + slope * old_mean + work.intercepts[trait]
        mean += learnt.moved * lean + learnt.pull * gain
        variance = kept * kept * belief[learner, at, at] + slope * shared + work.fresh[trait]
        variance += by_lean * lean + by_gain * gain
        if trait < size:
            through_ability = shared - slope * old_variance
            for other in range(size):  # a whole row is quicker than half of one
                value = kept * work.kept[other] * belief[learner, trait, other]
                value += slope * work.shared[other] + through_ability * work.slopes[other]
                value += by_lean * work.lean[other] + by_gain * work.gain[other]
                belief[learner, trait, other] = value
            link = work.link[trait] + learnt.widened * lean + learnt.tie * gain
            belief[learner, trait, trait], belief[learner, size, trait] = variance, mean
            belief[learner, size + 1, trait] = link * missed
        if trait >= general:
            place, scale = divmod(trait - general, TIMESCALES)
            shared += by_lean * work.lean[0] + by_gain * work.gain[0]
            ability = belief[learner, size, 0], belief[learner, 0, 0]
            aside = evidence.set_aside(mean, variance, shared, *ability)
            for part in range(3 if work.slots[place] else 0):
                state.memory[learner, work.slots[place], part * TIMESCALES + scale] = aside[part]


@inlined
def _practise(
    state: Learners, table: Table, work: Work, learner: int, item: int, count: int, shift: float
) -> None:
    for place in range(count):
        slot, needs = work.slots[place], 0.0
        for parent in range(table.before.shape[1]):
            needs += table.before_shares[item, parent, place]
        share, missed = table.grasp_shares[item, place], work.missed[place]
        grasp = evidence.grasp_after(work.grasps[place], share, shift, missed)
        state.memory[learner, slot, GRASP] = grasp * (slot > 0)
        unit = work.tallies[place, COUNT], work.gaps[place], work.head_starts[place]
        for tally in range(work.tallies.shape[1]):
            after = work.tallies[place, tally] + practice.added(tally, needs, unit)
            state.memory[learner, slot, TALLIES + tally] = after * (slot > 0)
