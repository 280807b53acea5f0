"""Off the CPU, a step does not wait for the host, and gives what the CPU gives."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import ktsim
from ktsim.contract import example_log
from ktsim.models.slots import Layout
from ktsim.simulation import classroom
from ktsim.tutoring import rules
from ktsim.tutoring.policies import POLICIES
from tests.helpers import SMALL
from tests.pretend_gpu import GPU, PretendGPU

TORCH_MODELS = ["latent", "hybrid", "dkt", "dkt_plus", "sakt", "akt", "rkt", "dsakt"]
LOG = example_log(clock=True).groupby("learner").head(30)[:240]
STEP, NUMBER = LOG.groupby("learner").cumcount(), pd.factorize(LOG["learner"])[0]
PRETEST, SKILLS = LOG[STEP <= NUMBER % 3], ["adding", "fractions"]


@functools.cache
def on_both(name):
    brief = {"trainer": {"max_epochs": 1}, "closed_loop": {"budget": 0}}
    model = ktsim.fit(LOG, name, **brief, **SMALL.get(name, {}))
    return model, PretendGPU().take(model)


def compared(job, models):
    """The job's waits and uploads on the device, where its table must be the CPU's."""
    gpu = PretendGPU()
    assert_frame_equal(gpu.run(lambda: job(models[1])), job(models[0]), rtol=0, atol=1e-5)
    return np.array([gpu.waits.total(), gpu.uploads])


def growth(name, short, long):
    """How many more waits, and how many more uploads, the long job has."""
    models = on_both(name)
    PretendGPU().run(lambda: (models[1].tracer.draws_traits, models[1].tracer.bytes_per_learner))
    return (compared(long, models) - compared(short, models)).tolist()


def rollout(steps):
    """Pre-tests and lists of several lengths, with waits."""
    is_early = steps + NUMBER % 3 >= STEP
    questions = LOG[~is_early].groupby("learner").head(steps + 2)[1:].drop(columns="correct")
    return lambda model: model.simulate(LOG[is_early], questions, samples=2)


@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.cpu(),
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x[np.arange(2)],
        lambda x: x.__setitem__(x.long(), 0),
        lambda x: torch.zeros(2).to(x.device, non_blocking=True),
    ],
)
def test_the_pretend_gpu_counts_each_kind_of_wait(waiting):
    gpu = PretendGPU()
    gpu.run(lambda: waiting(torch.ones(3, device=GPU).mul(2)[:3]))
    assert gpu.waits.total() == 1


@pytest.mark.parametrize("name", TORCH_MODELS)
def test_a_longer_rollout_waits_and_copies_no_more_often(name):
    assert growth(name, rollout(1), rollout(7)) == [0, 0]


def test_nor_does_one_on_a_bank_too_large_for_the_cpu_to_describe(monkeypatch):
    monkeypatch.setattr(classroom, "LARGEST_DESCRIBED_BANK", 1)
    assert growth("dkt", rollout(1), rollout(4)) == [0, 0]


def test_hybrid_counts_alike_in_crowded_slots_on_drills_and_on_unseen_questions():
    model = ktsim.Simulator(copy.deepcopy(on_both("hybrid")[0].checkpoint))
    model.tracer.slots.layout = Layout(questions=2, skills=2)
    asked = pd.DataFrame({"question": ["adding-1"] * 6 + ["z", "x", "x", "z", "y", "x", "y"]})
    skills = {"x": "~~".join(model.skills[:3]), "y": model.skills[0], "z": model.skills[2]}
    asked["skill"] = asked["question"].map(skills)
    compared(lambda model: model.simulate(PRETEST, asked), (model, PretendGPU().take(model)))


def lesson(rule, **options):
    return lambda model: model.teach(rule, PRETEST, **options)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("latent", lambda steps: rules.in_a_row(2, SKILLS, most=steps // 2, per_day=3)),
        ("hybrid", lambda steps: rules.mastery(0.9, skills=SKILLS, most=steps // 2)),
        ("sakt", lambda steps: rules.fixed(steps // 2, SKILLS)),
        ("dkt", lambda steps: rules.target_success(questions=steps)),
    ],
)
def test_a_rule_waits_once_in_16_steps(name, rule):
    assert growth(name, lesson(rule(8)), lesson(rule(24))) in ([0, 0], [1, 0])


@pytest.mark.parametrize("name", [name for name in POLICIES if name != "no_practice"])
def test_a_standard_policy_waits_no_more_often_with_a_larger_budget(name):
    assert growth("dkt", *(lesson(POLICIES[name], budget=n) for n in (2, 5))) == [0, 0]


@pytest.mark.parametrize(
    ("name", "rule"),
    [("latent", rules.leitner), ("rkt", functools.partial(rules.review, 0.7))],
)
def test_a_daily_rule_waits_once_a_day_and_leaves_those_who_rest_as_they_were(name, rule):
    waits, uploads = growth(name, lesson(rule(days=1)), lesson(rule(days=3)))
    assert waits <= 2 + 2 and not uploads  # two more days, and up to 26 more steps


def test_an_advisor_may_be_on_the_cpu(fitted):
    compared(lesson(rules.mastery(0.8, fitted("bkt_f"), most=3)), on_both("dkt"))


def test_a_users_function_or_subclass_gets_numpy_arrays():
    seen = []

    def function(view):
        seen.extend([view.asked, view.advisor.p_correct(view.target_questions(2))])
        return POLICIES["lowest_mastery"](view)

    class Subclass(rules.SkillBySkill):
        def has_mastered(self, view, asked):
            seen.extend([asked, self.rights])
            return self.rights >= 1

    for policy in (function, Subclass(most=2)):
        compared(lesson(policy, budget=3), on_both("dkt"))
    assert {type(array) for array in seen} == {np.ndarray}
