"""Can this simulator rank policies at all? The same check, whichever policies are compared."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktsim.data.sequences import blocks
from ktsim.simulation.teaching import class_size
from ktsim.tutoring.estimates import Estimate
from ktsim.tutoring.policies import PROBES, SENSIBLE, random
from ktsim.tutoring.rewards import raw
from ktsim.tutoring.trial import Group, Trial, play_all
from ktsim.tutoring.tutor import as_rule

EPISODES, PRETEST = 1024, 20
ROUNDING = 1e-6  # of float32, which must not flag a simulator in which nothing changes


def probe(trial: Trial, seed: int) -> pd.DataFrame:
    """The gain at once of the sensible policies, random practice and the probes, and any fault."""
    trial = _plain(trial)
    members = np.resize(np.random.default_rng(seed).permutation(len(trial.cohort)), EPISODES)
    rules = {name: as_rule(p) for name, p in {**SENSIBLE, "random": random, **PROBES}.items()}
    worlds = np.full(EPISODES, -1)
    classes = blocks(EPISODES, class_size(trial.course.tracer))
    groups = [Group(members[rows], worlds[rows], [seed, rows.start]) for rows in classes]
    parts = play_all(trial, rules, groups)
    gains = np.vstack([np.column_stack([p.episodes["gain"] for p in at.values()]) for at in parts])
    leads = gains - gains[:, : len(SENSIBLE)].mean(1, keepdims=True)
    (gain, low, high), (_, least_lead, _) = (
        Estimate.of(values, trial.cohort.learners[members], worlds, None).each()
        for values in (gains, leads)
    )
    faults = [
        f"the probe {name} beats the sensible policies on average" * bool(lead > ROUNDING)
        if name in PROBES
        else f"practice lowers scores under {name}" * bool(most < -ROUNDING)
        for name, lead, most in zip(rules, least_lead, high, strict=True)
    ]
    return pd.DataFrame(
        {"policy": list(rules), "gain": gain, "low": low, "high": high, "fault": faults}
    )


def _plain(trial: Trial) -> Trial:
    """On each pre-test's own skills: where a user names a few, the easiest questions may be theirs.
    The simulator advises the policies itself, so that no other model's faults count against it."""
    course, protocol = trial.course, trial.protocol
    timetable = replace(course.timetable, period=0, delay=0)
    protocol = replace(protocol, budget=None, reward=raw, cost=0, targets_only=False, repeats=True)
    return Trial(
        trial.simulator,
        replace(course, timetable=timetable, target_skills=None, advisor=course.tracer),
        replace(protocol, pretest=protocol.pretest or PRETEST),
        trial.log if protocol.pretest else None,
    )
