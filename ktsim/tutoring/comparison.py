"""A teaching experiment: every policy in every simulator, on the same learners."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat

from ktsim import limits
from ktsim.data.clock import DAY
from ktsim.data.reading.log import Log, read
from ktsim.data.sequences import blocks
from ktsim.data.vocabulary import find_ids
from ktsim.errors import Count, KtsimError, NonNegative, Seed, Whole, checked, listing
from ktsim.report.verdict import NO_ADVISOR
from ktsim.simulation.classroom import Feedback
from ktsim.simulation.simulator import Simulator
from ktsim.simulation.teaching import class_size
from ktsim.tutoring.catalogue import Catalogue
from ktsim.tutoring.familiarity import Familiarity
from ktsim.tutoring.findings import Comparison, Evidence, summarise
from ktsim.tutoring.observations import HISTORY
from ktsim.tutoring.policies import POLICIES
from ktsim.tutoring.probes import probe
from ktsim.tutoring.rewards import find_reward
from ktsim.tutoring.timetable import Timetable
from ktsim.tutoring.trial import Group, Protocol, Trial, play_all
from ktsim.tutoring.tutor import Rule, as_rule
from ktsim.tutoring.view import Course, tracer_of

logger = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, lt=1)]

MOST_RESULTS = 20_000_000
REPLAYED = 1024  # episodes that are played again in no world, to see what the worlds change
MOST_WORLDS, EPISODES_PER_WORLD = 32, 32
USUAL_DELAY = 7 * DAY


@checked
def compare(
    simulators: Simulator | Annotated[Mapping[str, Simulator], Field(min_length=1)],
    log: Any = None,
    training_log: Any = None,
    policies: Mapping[str, Any] | None = None,
    *,
    advisor: Any = None,
    episodes: Count = 1024,
    seed: Seed = 0,
    pretest: Whole = 20,
    budget: Count | None = None,
    posttest: Count = 20,
    target_skills: list[Any] | None = None,
    delay: Any = None,
    gap: Any = None,
    period: Any = None,
    ability: FiniteFloat = 0.0,
    reward: Any = "raw",
    cost: NonNegative = 0.0,
    feedback: Feedback = "sampled",
    history: Count = HISTORY,
    targets_only: bool = False,
    repeats: bool = True,
    proficient: Share = 0.6,
    power: Annotated[float, Field(ge=0.5, lt=1)] = 0.8,
    alpha: Share = 0.05,
) -> Comparison:
    """Play every policy in every simulator, between a pre-test and a post-test.

    Pre-tests come from the learners in `log` whom no simulator was fitted on; with no log they are
    simulated. `advisor` is the policies' own model of the learner: a fitted model, or the name of
    one of the simulators, by default the first. docs/experiments.md has the other settings.
    """
    named = {simulators.name: simulators} if isinstance(simulators, Simulator) else simulators
    lead = _first_of_one_course(named)
    rules = {name: as_rule(policy) for name, policy in (policies or POLICIES).items()}
    results = episodes * len(rules) * len(named)
    limits.refuse_above(MOST_RESULTS, results, "Episodes in all", "Use fewer episodes.")
    advisor_name, own_model = _choose_advisor(advisor, named)
    training = None if training_log is None else read(training_log)
    held_out = None if log is None else _held_out(read(log), training, named)

    shown = training.frame if training else held_out
    catalogue = Catalogue(lead.vocabulary)
    familiarity = (
        None if shown is None else Familiarity(catalogue, lead.vocabulary.encode(shown).sequences)
    )
    if delay is None and all(simulator.tracer.uses_clock for simulator in named.values()):
        longest = familiarity.longest_gap if familiarity else USUAL_DELAY
        delay = pd.Timedelta(days=min(USUAL_DELAY, longest) // DAY)
    if target_skills is None:
        target_skills = [skill for rule in rules.values() for skill in rule.skills or ()] or None
    protocol = Protocol(
        pretest, posttest, budget, find_reward(reward), cost, feedback, ability, targets_only,
        repeats, proficient,
    )  # fmt: skip
    trials = {}
    for name, simulator in named.items():
        try:
            timetable = Timetable.of(simulator.tracer, gap, None, period, delay)
        except KtsimError as error:
            raise KtsimError(f"{name}: {error}") from None
        course = Course(
            Catalogue(simulator.vocabulary),
            simulator.tracer,
            own_model.tracer,
            timetable,
            familiarity.usual_place if familiarity else catalogue.items,
            target_skills,
            history,
        )
        trials[name] = Trial(simulator, course, protocol, held_out)

    first = next(iter(trials.values()))
    members = np.resize(np.random.default_rng(seed).permutation(len(first.cohort)), episodes)
    size = min(class_size(simulator.tracer) for simulator in named.values())
    ids = None if held_out is None else pd.Index(pd.unique(held_out["learner"]), dtype="str")
    means = lead.vocabulary.question_means[np.append(catalogue.items, 0)]
    evidence = {}
    for name, trial in trials.items():
        logger.info("Playing %d policies in %s", len(rules), name)
        evidence[name] = _gather(trial, rules, members, size, seed, familiarity, means)
    if not any(own.is_advised for own in evidence.values()):
        advisor_name = NO_ADVISOR
    elif advisor is None and len(named) > 1:
        logger.warning(
            "Policies that need a model of the learner took %s, the first simulator, which may "
            "favour them there. Set advisor to choose another.", advisor_name,
        )  # fmt: skip
    return summarise(evidence, first, ids, familiarity, advisor_name, seed, power, alpha)


def _gather(
    trial: Trial,
    rules: Mapping[str, Rule],
    members: np.ndarray,
    size: int,
    seed: int,
    familiarity: Familiarity | None,
    question_means: np.ndarray,
) -> Evidence:
    count, kept = len(members), trial.course.tracer.worlds
    replayed = min(count, REPLAYED, size)
    used = min(kept, MOST_WORLDS, max(2, replayed // EPISODES_PER_WORLD))
    chosen = np.random.default_rng(seed).permutation(kept)[:used]
    worlds = np.resize(chosen, count) if used > 1 else np.full(count, -1)
    classes = [np.arange(replayed)]
    classes += [replayed + np.arange(r.start, r.stop) for r in blocks(count - replayed, size)]
    groups = [Group(members[rows], worlds[rows], [seed, at]) for at, rows in enumerate(classes)]
    if used > 1:
        groups.append(groups[0]._replace(worlds=np.full(replayed, -1)))
    parts = play_all(trial, rules, groups)
    again = parts.pop() if used > 1 else None

    # How much better than the usual learner each did on the questions of their pre-test.
    cohort = trial.cohort
    lead = (cohort.answers - question_means[cohort.questions]).sum(1)[members]
    quarter = np.argsort(np.argsort(lead, kind="stable")) * 4 // count
    levels = np.array(["weakest", "middle", "middle", "strongest"])[quarter]
    return Evidence(
        {name: pd.concat([p[name].episodes for p in parts], ignore_index=True) for name in rules},
        again and {name: played.episodes for name, played in again.items()},
        cohort.learners[members],
        levels if cohort.answers.size else np.full(count, "middle"),
        worlds,
        {
            name: familiarity.strangeness(played.questions) if familiarity else np.nan
            for name, played in parts[0].items()
        },
        probe(trial, seed),
        any(played.is_advised for played in parts[0].values()),
    )


def _first_of_one_course(simulators: Mapping[str, Simulator]) -> Simulator:
    lead = next(iter(simulators.values()))
    for name, other in simulators.items():
        if set(other.questions) != set(lead.questions) or not other.skills.equals(lead.skills):
            raise KtsimError(
                f"{name} has other questions or skills than the first simulator. Train all on one "
                "dataset."
            )
    return lead


def _choose_advisor(advisor: Any, simulators: Mapping[str, Simulator]) -> tuple[str, Simulator]:
    advisor = next(iter(simulators)) if advisor is None else advisor
    if not isinstance(advisor, str):
        tracer_of(advisor)
        own = [name for name, simulator in simulators.items() if simulator is advisor]
        return own[0] if own else f"a separate {advisor.name}", advisor
    if advisor not in simulators:
        raise KtsimError(
            f"No simulator {advisor!r:.60} to advise the policies. Name one of "
            f"{listing(simulators)}, or give a fitted model."
        )
    return advisor, simulators[advisor]


def _held_out(log: Log, training: Log | None, simulators: Mapping[str, Simulator]) -> pd.DataFrame:
    """The learners of the log whom no simulator was fitted on. Where a simulator does not know its
    own, those of the training log stand in."""
    learners = log.frame["learner"].array
    is_fitted = np.zeros(len(learners.categories), bool)
    for simulator in simulators.values():
        known = simulator.checkpoint.fitted_learners
        known = training.learners if known is None and training else known
        if known is not None:
            is_fitted |= find_ids(known, learners.categories) >= 0
    seen = is_fitted[learners.codes]
    if seen.all():
        raise KtsimError(
            f"Every learner of {log.name} is one that a simulator was fitted on. Give held-out "
            "learners, or log=None for simulated pre-tests."
        )
    if seen.any():
        count = len(np.unique(learners.codes[seen]))
        logger.warning("%s: leaving out %d learner(s) that were fitted on.", log.name, count)
    return log.frame[~seen].drop(columns="seconds", errors="ignore")
