import pandas as pd
import pytest
import rdata

from ktsim.data import downloads
from ktsim.data.cloze import cloze_experiment
from ktsim.data.datasets import describe, load_dataset


def test_trials_in_rs_format_become_a_log_with_its_design(tmp_path, monkeypatch):
    trials = pd.DataFrame(
        {
            "Anon.Student.Id": "s",
            "CF..Response.Time.": [1.5e12 + ms for ms in (9000, 0, 2000, 86_400_000, 86_405_000)],
            "CF..Stim.File.Index.": [2, 2, 2, 2, 5],
            "CF..Stimulus.Version.": [1, 0, 3, 1, 0],
            "Level..Unit.": [2, 2, 2, 4, 4],
            "Outcome": ["CORRECT", "STUDY", "INCORRECT", "CORRECT", "INCORRECT"],
            "Condition.Name.1": ["G_1", "G_1", "G_1", "A_0", "A_1"],
            "Condition.Name.3": 1,
        }
    )
    trials = trials.astype(dict.fromkeys(trials.select_dtypes(exclude="number"), "string[python]"))
    rdata.write_rda(tmp_path / "trials.rda", {"largerawsample": trials})
    monkeypatch.setattr(downloads, "fetch", lambda _: {downloads.CLOZE: tmp_path / "trials.rda"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    table = cloze_experiment()
    assert table[["question", "reps", "spacing", "delay", "test_round"]][2:].values.tolist() == [
        [9, 3, "wide", "1day", 0],
        [9, 3, "wide", "1day", 1],
        [20, 0, "none", "1day", 1],
    ]
    log = load_dataset({"name": "cloze"}).log  # from the cached copy
    assert log.frame["correct"].tolist() == [0, 1, 1, 0]
    assert (log.frame["seconds"] - 1.5e9).tolist() == [2, 9, 86_400, 86_405]


def test_the_published_experiment(real_data):
    real_data("cloze")
    first_round = cloze_experiment().query("test_round == 1 and reps == 8")
    assert first_round.groupby("delay")["correct"].mean().to_dict() == pytest.approx(
        {"2min": 0.622, "1day": 0.550, "3day": 0.442}, abs=0.001
    )
    log = load_dataset({"name": "cloze"}).log
    assert (len(log.learners), len(log.frame), describe(log)["clock"]) == (478, 55_122, True)
