import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ktsim
from ktsim.data.clock import DAY
from ktsim.tutoring import comparison, rules
from ktsim.tutoring.comparison import compare
from ktsim.tutoring.estimates import Estimate
from ktsim.tutoring.policies import POLICIES
from tests.helpers import QUICK, bkt_with, metrics_in, table_of
from tests.tutoring.toy import PACE, toy

AT_ONCE = {"pretest": 0, "posttest": 4}


def rows(table, **labels):
    return table[(table[list(labels)] == pd.Series(labels)).all(axis=1)]


def test_gains_are_against_the_same_learner_idle_for_as_long():
    policies = {"massed": rules.fixed(2, ["a"]), "spaced": rules.fixed(2, ["a"], per_day=1)}
    table = compare(toy(), policies=policies, delay="1 day", episodes=8, **AT_ONCE).policies
    kept = 0.5 ** (PACE / DAY)
    massed, spaced = (1 + 0.7 * kept) / 2 - 0.4 * kept, (1 + 0.7 / 2) / 2 - 0.4 / 2
    assert table["gain"].tolist() == pytest.approx([massed * kept, spaced * kept], abs=1e-5)
    assert table["delayed_gain"].tolist() == pytest.approx(table["gain"] / 2, abs=1e-5)
    assert table["minutes"].tolist() == [2, 2]
    assert table["days"].tolist() == pytest.approx([2 * PACE / DAY, 1 + PACE / DAY])


def test_without_a_clock_the_baseline_idles_for_as_many_answers():
    model = toy()
    model.tracer.uses_clock = False
    model.tracer.elapse = lambda state, answers: state["p"].mul_(0.9**answers)
    model.tracer.observe = lambda state, *_: model.tracer.elapse(state, 1)  # nobody learns
    table = compare(
        model, policies={"three": rules.fixed(3, ["a"])}, episodes=4, **AT_ONCE
    ).policies
    assert table.loc[0, ["gain", "score"]].tolist() == pytest.approx([0, 0.4 * 0.9**3], abs=1e-6)


def test_those_who_never_reach_mastery_or_reach_it_falsely():
    # Nobody learns. Half know the skill and are right 9 times in 10; the others, 3 times.
    policies = {"two": rules.in_a_row(2, most=2), "fixed": rules.fixed(2)}
    result = compare(bkt_with(0.5, 0, 0, 0.3, 0.1), policies=policies, episodes=4000, **AT_ONCE)
    two, fixed = result.policies.to_dict("records")
    assert two["stuck"] == two["never_mastered"] == pytest.approx(1 - (0.81 + 0.09) / 2, abs=0.025)
    # A beta distribution stands in for these two points, which is its hardest case.
    assert two["false_mastery"] == pytest.approx(0.09 / (0.81 + 0.09), abs=0.02)
    assert np.isnan([fixed["stuck"], fixed["false_mastery"], fixed["delayed_gain"]]).all()
    assert rows(result.episodes, policy="two")["stuck"].mean() == two["stuck"]


def test_a_pass_is_judged_when_it_is_given():
    # The toy's chance is .7 after one answer, and has halved a day later, when practice ends.
    class PassThenIdle(rules.Rule):
        def choose(self, view):
            view.declare_mastery(view.asked == 1, 0)
            action = [0, view.rest, view.stop][view.step]
            return view.after(DAY * view.step, np.full(view.learners, action))

    for proficient, share in ((0.6, 0), (0.8, 1)):
        options = {"episodes": 4, "proficient": proficient, "target_skills": ["a"], **AT_ONCE}
        table = compare(toy(), policies={"own": PassThenIdle()}, **options).policies
        assert table["false_mastery"][0] == pytest.approx(share)


def test_every_policy_meets_the_same_learners_and_luck(fitted, log, monkeypatch):
    monkeypatch.setattr(comparison, "REPLAYED", 50)
    policies = {"one": rules.in_a_row(2), "same": rules.in_a_row(2), "more": rules.in_a_row(3)}
    others = log.assign(learner="new-" + log["learner"])
    result = compare(fitted("bkt_f"), pd.concat([log, others]), log, policies, episodes=120)
    twins = rows(result.differences, policy="one", against="same")
    assert len(twins) > 20 and not twins[["difference", "low", "high"]].to_numpy().round(6).any()
    assert rows(result.ab_tests, policy="one", against="same")["per_arm"].tolist() == [np.inf]
    assert set(result.episodes["learner"]) == set(others["learner"])
    weak, strong = (
        rows(result.measures, policy="one", measure="questions_per_skill", group=group).iloc[0]
        for group in ("weakest", "strongest")
    )
    assert weak["value"] > strong["value"]
    chosen = rows(result.episodes, policy="one", group="weakest")
    assert len(chosen) == 30 and chosen["questions_per_skill"].mean() == pytest.approx(
        weak["value"]
    )


def test_intervals_include_the_worlds_or_say_that_they_do_not():
    options = {"policies": {"one": rules.fixed(1)}, "delay": 0, "episodes": 64, **AT_ONCE}
    sure, unsure = (compare(toy(worlds), **options) for worlds in (1, 2))
    assert sure.policies["high"][0] - sure.policies["low"][0] < 1e-6
    assert "leave out the doubt" in str(sure) and "leave out the doubt" not in str(unsure)
    by_world = unsure.episodes.groupby("world")["gain"].mean()
    assert by_world.tolist() == pytest.approx([0.85 - 0.4, 0.55 - 0.2], abs=0.002)
    assert unsure.policies["low"][0] < 0.35 and unsure.policies["high"][0] > 0.45


def test_intervals_of_differences_cover_the_true_world():
    rng, worlds, learners = np.random.default_rng(0), np.arange(512) % 16, np.arange(512) // 8
    covered, widths = [], []
    for _ in range(200):
        effects = rng.normal(0, 0.02, 17)  # the last world is the true one
        own = rng.normal(0, 0.1, (64, 2))[learners] + rng.normal(0, 0.1, (512, 2))
        values = own + rng.normal(0, 0.03, (512, 2)) + np.outer(effects[worlds], [1, 0])
        _, low, high = Estimate.of(values, learners, worlds, own).differences()
        covered.append(low[0, 1] < effects[16] < high[0, 1])
        widths.append(high[0, 1] - low[0, 1])
    assert 0.91 < np.mean(covered) < 0.99
    assert np.mean(widths) == pytest.approx(2 * 2.05 * np.hypot(0.021, 0.019), rel=0.1)


def test_the_stated_power_comes_out_in_simulated_tests():
    model, arms = bkt_with(0.2, 0.15, 0, 0.25, 0.1), {"short": 2, "long": 6}
    policies = {name: rules.fixed(count) for name, count in arms.items()}
    result = compare(model, policies=policies, episodes=20_000, pretest=0, posttest=8)
    size, tests = int(result.ab_tests["per_arm"][0]), 1000
    scores = [
        model.simulate(1, ["a"] * (count + 8), samples=size * tests, seed=count)["correct"]
        .to_numpy()
        .reshape(tests, size, -1)[..., count:]
        .mean(2)
        for count in arms.values()
    ]
    assert (stats.ttest_ind(*scores, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.05)


def test_the_probes_run_whichever_policies_are_listed(log, monkeypatch):
    model = ktsim.fit(log, "afm")
    own = {"policies": {"own": rules.fixed(1)}, "episodes": 8}
    assert compare(model, **own).simulators["flag"].tolist() == [""]
    model.tracer.by_scope[:, 1] *= -1
    monkeypatch.setattr("ktsim.tutoring.probes.EPISODES", 1024)
    result = compare(model, **own)
    assert result.policies["policy"].tolist() == ["own"]
    assert str(result).startswith("Do not trust afm to rank policies: practice lowers scores")
    assert "the probe repeat_one beats" in result.simulators["flag"][0]


def test_a_policy_is_flagged_beyond_the_log_or_when_it_is_cut_short():
    answers = np.random.default_rng(0).integers(2, size=(30, 6))
    log = table_of(answers, [f"q{n}" for n in range(6)], "s")
    policies = {n: rules.fixed(int(n)) for n in ("5", "10", "30")} | {"one": POLICIES["repeat_one"]}
    table = compare(ktsim.fit(log, "bkt_f"), None, log, policies, budget=20, episodes=8).policies
    assert table["strangeness"].tolist() == pytest.approx([0, 4 / 10, 14 / 20, 19 / 20])
    assert [bool(flag) for flag in table["flag"]] == [False, True, True, True]
    assert ["cuts it short in 100%" in flag for flag in table["flag"]] == [0, 0, 1, 0]


def test_the_delay_is_as_long_as_the_log_can_support():
    log = toy().teach(rules.leitner([2, 3], days=10), 30)
    options = {"training_log": log, "policies": {"one": rules.fixed(1)}, "episodes": 4}
    assert "3 days later" in str(compare(toy(), **options))
    assert "longer than 3 days" in compare(toy(), delay="30 days", **options).simulators["flag"][0]
    with pytest.raises(ktsim.KtsimError, match="no clock"):
        compare(bkt_with(0.5, 0, 0, 0.3, 0.1), delay="7 days")


def test_the_advisor_is_chosen_or_stated(caplog):
    simulators = {"quick": bkt_with(0.9, 0.9, 0, 0.2, 0.1), "slow": bkt_with(0, 0, 0, 0.2, 0.1)}
    options = {"policies": {"mastery": rules.mastery(most=9)}, "episodes": 8, **AT_ONCE}
    chosen = compare(simulators, advisor="slow", **options)
    assert "first simulator" not in caplog.text and "use slow" in str(chosen)
    assert chosen.policies["questions"].tolist() == [9, 9]
    assert compare(simulators, **options).policies["questions"].tolist() == [1, 1]
    assert "took quick, the first simulator" in caplog.text
    with pytest.raises(ktsim.KtsimError, match="No simulator 'fast'"):
        compare(simulators, advisor="fast", **options)


def test_the_answer_says_when_the_simulators_disagree():
    learns, forgets = bkt_with(0.3, 0.2, 0, 0.2, 0.1), bkt_with(0.9, 0, 0.2, 0.2, 0.1)
    options = {"policies": {"short": rules.fixed(1), "long": rules.fixed(5)}, "episodes": 64}
    result = compare({"learns": learns, "forgets": forgets}, **options, **AT_ONCE)
    assert "long teaches most" in str(result) and "in forgets it is short" in str(result)


def test_the_environments_masks_hold(fitted):
    with pytest.raises(ktsim.KtsimError, match="invalid"):
        compare(fitted("afm"), policies={"one": POLICIES["repeat_one"]}, repeats=False, episodes=2)


def test_the_page_keeps_names_as_text(tmp_path):
    policies = {"<script>$a_b$": rules.fixed(2), "idle": POLICIES["no_practice"]}
    compare(toy(), policies=policies, episodes=8).write_report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$a_b$ teaches most" in page


def test_the_command(command):
    command("train", "model=afm", "task=next_step", *QUICK, "hydra.run.dir=run")
    Path("mine.py").write_text(
        "from ktsim.tutoring import rules\n"
        "short = rules.fixed(1)\n"
        "def idle(view):\n    return [view.stop] * view.learners\n"
    )
    common = "simulate", "checkpoint=run/model.ckpt", "policies.episodes=16", "logger=csv"
    command(*common, "policies=standard", "+policies.extra.none=mine.py:idle", "hydra.run.dir=a")
    table, metrics = pd.read_csv("a/policies.csv"), metrics_in("a")
    assert list(table)[:7] == ["policy", "simulator", "gain", "low", "high", "strangeness", "flag"]
    assert list(table["policy"].unique()) == [*POLICIES, "none"]
    assert metrics["policy/none/truth/gain"] == 0 < metrics["policy/curriculum/truth/gain_low"]
    assert f"{metrics['policy/curriculum/afm/gain']:+.3f}" in Path("a/report.html").read_text()

    chosen = "policies.fixed=[2,25]", "policies.own=[mine.py:short]", "environment.pretest=5"
    printed = command(*common, "policies=rules", *chosen, "hydra.run.dir=b")
    assert "fixed_25 teaches most" in printed and "a separate bkt" in printed
    table = pd.read_csv("b/policies.csv").query("simulator == 'afm'").set_index("policy")
    assert " ".join(table.index) == "in_a_row_3 in_a_row_5 mastery_0.95 fixed_2 fixed_25 short"
    assert table["questions_per_skill"].tolist()[3:] == [2, 25, 1]
    assert len(pd.read_csv("b/episodes.csv")) == 16 * 6 * 2
    assert "learner-" not in Path("b/tables.json").read_text() + Path("b/report.html").read_text()


def test_threads_change_no_result_and_never_run_a_users_policy(monkeypatch):
    model, callers, results = bkt_with(0.5, 0.2, 0, 0.3, 0.1), set(), []

    def own(view):
        callers.add(threading.current_thread())
        return view.target_questions(1)[:, 0]

    policies = {"two": rules.in_a_row(2), "own": own, "three": rules.in_a_row(3)}
    for threads, kept in ((1, 1 << 30), (3, 1)):
        monkeypatch.setattr(type(model.tracer), "blocks_at_once", threads)
        monkeypatch.setattr("ktsim.tutoring.audit.MOST_KEPT_BYTES", kept)
        results.append(compare(model, policies=policies, episodes=50, **AT_ONCE))
    pd.testing.assert_frame_equal(results[0].episodes, results[1].episodes)
    pd.testing.assert_frame_equal(results[0].probes, results[1].probes)
    assert callers == {threading.current_thread()}
