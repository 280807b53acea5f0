import numpy as np
import pandas as pd
import pytest

import ktsim
from ktsim.simulation import teaching
from ktsim.tutoring import rules
from ktsim.tutoring.policies import POLICIES
from tests.helpers import bkt_with
from tests.tutoring.toy import PACE, toy

DAY = pd.Timedelta("1 day")


def by_learner(log, column="correct"):
    return [part.tolist() for _, part in log.groupby("learner")[column]]


def days_of(log):
    return (log["time"] - pd.Timestamp("2001-01-01")) // DAY


def test_in_a_row_takes_as_long_as_a_coin_needs():
    log = bkt_with(0, 0, 0, 0.5, 0.5).teach(rules.in_a_row(3, most=200), 20_000)
    lengths = log.groupby("learner").size()
    assert lengths.mean() == pytest.approx(2 + 4 + 8, abs=0.3)
    assert (lengths == 3).mean() == pytest.approx(1 / 8, abs=0.01)


def test_in_a_row_moves_on_at_the_first_streak_or_at_its_limit(fitted):
    skills, model = ["fractions", "adding"], fitted("bkt_f")
    log = model.teach(rules.in_a_row(2, skills=skills, most=5), 200)
    for answers, labels, questions in zip(
        *(by_learner(log, column) for column in ("correct", "skill", "question")), strict=True
    ):
        for skill in skills:
            length = next((n for n in range(2, 6) if answers[n - 2 : n] == [1, 1]), 5)
            assert all(skill in label.split("~~") for label in labels[:length])
            assert len(set(questions[:length])) == length
            answers, labels, questions = answers[length:], labels[length:], questions[length:]
        assert not answers


def test_mastery_is_judged_by_the_tutors_own_model_and_the_pre_test():
    always_right, own = bkt_with(1, 0, 0, 1, 0), bkt_with(0.5, 0, 0, 0.5, 0.0001)
    pretest = pd.DataFrame({"learner": ["new", "old", "old"], "question": "a"})
    log = always_right.teach(rules.mastery(0.95, own), pretest.assign(correct=[None, 1, 1]))
    # Each right answer doubles the odds, which start at 1 and must reach 19.
    assert log.groupby("learner").size().to_dict() == {"new": 5, "old": 3}
    assert len(always_right.teach(rules.mastery(0.95), 1, advisor=own)) == 5


def test_the_tutors_own_model_may_number_the_course_otherwise(fitted, log):
    own = ktsim.fit(log[~log["skill"].str.contains("adding")][::-1], "bkt_f")
    assert not own.questions.equals(fitted("bkt_f").questions)
    taught = fitted("afm").teach(rules.mastery(0.8, own, ["volumes"], most=99), 30)
    reached = own.mastered_at(taught, 0.8).query("skill == 'volumes'")["step"]
    assert (reached + 1).fillna(99).tolist() == taught.groupby("learner").size().tolist()
    assert len(fitted("afm").teach(rules.mastery(0.5, own, ["adding"]), 3)) >= 3
    with pytest.raises(ktsim.KtsimError, match="does not know the skills"):
        fitted("afm").teach(rules.mastery(model=toy()))


def test_target_success_comes_near_its_rate(fitted):
    model = fitted("irt")
    low, high = (
        model.teach(rules.target_success(rate, 10), 300)["correct"].mean() for rate in (0.45, 0.75)
    )
    assert (low, high) == pytest.approx((0.45, 0.75), abs=0.07)


def test_leitner_boxes_follow_their_intervals():
    intervals = [1, 2, 5]
    log = toy().teach(rules.leitner(intervals, days=14), 300).assign(day=days_of)
    assert log["correct"].any()
    for _, card in log.groupby(["learner", "skill"]):
        due = box = 0
        for day, correct in zip(card["day"], card["correct"], strict=True):
            assert day == due
            box = min(box + 1, 2) * correct
            due += intervals[box]
        assert due >= 14 > day


def test_review_waits_until_recall_has_fallen():
    # From .4, recall halves daily: it is .1 on day 2, then .55, and under .15 two days later.
    log = toy().teach(rules.review(0.15, days=7, skills=["a"]), 2)
    assert by_learner(log.assign(day=days_of), "day") == [[2, 4, 6]] * 2


def test_a_daily_limit_spreads_any_rule():
    for rule in (rules.fixed(3, per_day=2), rules.target_success(questions=6, per_day=2)):
        assert days_of(toy().teach(rule)).tolist() == [0, 0, 1, 1, 2, 2]
    assert days_of(toy().teach(rules.leitner(days=3, per_day=1))).tolist() == [0, 1, 2]


def test_each_learner_is_in_one_of_the_worlds():
    first = toy(worlds=2).teach(rules.fixed(1, ["a"]), 20_000)["correct"]
    assert first.mean() == pytest.approx((0.4 + 0.2) / 2, abs=0.01)


@pytest.mark.parametrize("ended", [pd.Timestamp("2024-03-01 10:00"), pd.Timedelta("2 h")])
def test_times_go_on_from_the_pre_test_and_read_back(ended, tmp_path):
    pretest = pd.DataFrame({"learner": ["x"], "question": "a", "correct": 1, "time": ended})
    log = toy().teach(lambda view: view.after("1 day", [0]), pretest, budget=2)
    step = DAY + pd.Timedelta(seconds=PACE)
    assert log["time"].tolist() == [ended + step, ended + 2 * step]
    log.to_csv(tmp_path / "log.csv", index=False)
    assert ktsim.read_log(tmp_path / "log.csv")["time"].tolist() == log["time"].tolist()


def test_the_log_is_an_ordinary_one_whatever_the_size_of_a_class(fitted, monkeypatch):
    monkeypatch.setattr(teaching, "MOST_CELLS", 12 * 7)
    model, rule = fitted("bkt_f"), rules.fixed(2)
    log = model.teach(rule, 30, seed=1)
    assert list(log) == ["learner", "question", "correct", "skill"]
    assert log["learner"].tolist() == [str(n) for n in range(30) for _ in range(24)]
    assert ktsim.fit(log, "afm").skills.equals(model.skills)
    assert log.equals(model.teach(rule, 30, seed=1)) and not log.equals(model.teach(rule, 30))


def test_too_long_a_log_is_refused_after_the_first_class(fitted, monkeypatch):
    monkeypatch.setattr(teaching, "MOST_CELLS", 12 * 10)
    monkeypatch.setattr(teaching.limits, "ROWS", 1000)
    with pytest.raises(ktsim.KtsimError, match="Answers expected: 1,200"):
        fitted("afm").teach(rules.fixed(1), 100)


def test_a_rule_that_never_ends_is_refused_as_its_log_grows(fitted, monkeypatch):
    monkeypatch.setattr(teaching.limits, "ROWS", 1000)
    with pytest.raises(ktsim.KtsimError, match="Answers: 1,100"):
        fitted("afm").teach(POLICIES["random"], 100, budget=10**9)


def test_settings_may_be_numpy_and_pandas_values(fitted):
    model = fitted("afm")
    assert len(model.teach(rules.fixed(np.int64(2), model.skills[:3]), np.int64(2))) == 12
    assert len(model.teach(rules.fixed(1), target_skills=model.skills.to_numpy()[:3])) == 3


@pytest.mark.parametrize("name", POLICIES)
def test_policy_functions_teach_after_pre_tests_of_any_length(name, fitted, log):
    pretest = log.groupby("learner").head(7)[3:21]
    taught = fitted("afm").teach(POLICIES[name], pretest, budget=3)
    assert len(taught) == 9 * (name != "no_practice")


def test_a_function_sees_the_pre_test_and_its_own_answers(fitted):
    pretest = pd.DataFrame({"learner": [1, 2, 2], "question": "adding-1", "correct": [1, 0, 0]})
    seen = []

    def spy(view):
        seen.append(view.observation)
        return np.full(2, view.catalogue.questions.get_loc("adding-1"))

    first = fitted("afm").teach(spy, pretest, budget=2)["correct"][::2].tolist()
    assert seen[1]["answers"].tolist() == [[-1, 1, first[0], -1], [0, 0, first[1], -1]]
    assert seen[1]["rights"].sum(1).tolist() == [1 + first[0], first[1]]


def test_a_users_class_and_the_budget(caplog):
    class UntilTwoRight(rules.SkillBySkill):
        def has_mastered(self, view, asked):
            return self.rights >= 2

    model = bkt_with(0, 0, 0, 0.5, 0.5)
    assert all(sum(a) == 2 and a[-1] for a in by_learner(model.teach(UntilTwoRight(), 50)))
    assert "budget" not in caplog.text
    assert len(model.teach(UntilTwoRight(), 50, budget=1)) == 50
    assert "50 learner(s) reached the budget of 1" in caplog.text


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda: rules.leitner(), "no clock"),
        (lambda: rules.review(), "no clock"),
        (lambda: rules.fixed(3, per_day=1), "no clock"),
        (lambda: rules.in_a_row(3, skills=["ading"]), "No target skill 'ading'"),
        (lambda: rules.in_a_row(3, skills="adding"), "Bad setting skills"),
        (lambda: rules.in_a_row(5, most=4), "cannot happen"),
        (lambda: rules.mastery(95), "Bad setting threshold"),
        (lambda: rules.mastery(model="bkt"), "ktsim.fit"),
        (lambda: rules.in_a_row, "Bad setting count"),
        (lambda: "three in a row", "is no policy"),
        (lambda: lambda view: 0, "for each of the 2"),
        (lambda: lambda view: [0, -1], "-1 is invalid"),
        (lambda: lambda view: view.after(-1, [0, 0]), "0 or more seconds"),
    ],
)
def test_bad_rules_are_explained(rule, message, fitted):
    with pytest.raises(ktsim.KtsimError, match=message):
        fitted("afm").teach(rule(), 2)
