"""A checkpoint names no learner, and yet its training learners are never tested unawares."""

import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

import ktsim
from ktsim.split_file import tie_to_split, write_split
from tests.helpers import EXAMPLES, ROOT, metrics_in

FAST = ["task=next_step", "logger=csv"]
pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def answers(log, command):
    """In answers.csv, with ids that a spreadsheet would run or change."""
    odd = dict(zip(log["learner"].unique(), ["=1+1", "'-x", "007", "a,b"], strict=False))
    table = log[["learner", "question", "skill", "correct"]].replace({"learner": odd})
    table.to_csv("answers.csv", index=False)
    return ktsim.read_log("answers.csv")


def train(command, *arguments, folder="run", path="answers.csv"):
    data = ["dataset=file", f"dataset.path={path}"]
    return command("train", "model=bkt", *data, *FAST, *arguments, f"hydra.run.dir={folder}")


def retest(command, checkpoint, path=None):
    shutil.rmtree("again", ignore_errors=True)
    data = ["dataset=file", f"dataset.path={path}"] if path else []
    printed = command("simulate", f"checkpoint={checkpoint}", *data, *FAST, "hydra.run.dir=again")
    return metrics_in("again"), printed


def test_a_checkpoint_is_the_same_whoever_the_learners_and_wherever_the_files(command, answers):
    Path("secret").mkdir()
    answers.assign(learner="x" + answers["learner"]).to_csv("secret/log.csv", index=False)
    shutil.copy(EXAMPLES / "prerequisites.csv", "secret/graph.csv")
    shutil.copy(EXAMPLES / "prerequisites.csv", "graph.csv")
    dbn = ["model=dbn", "model.rounds=1", "model.starts=1"]
    train(command, *dbn, "model.prerequisites=graph.csv")
    train(command, *dbn, "model.prerequisites=secret/graph.csv", path="secret/log.csv", folder="b")
    first, second = (zipfile.ZipFile(f"{run}/model.ckpt") for run in ("run", "b"))
    for name in first.namelist():
        assert first.read(name) == second.read(name) or name.endswith("serialization_id")
    assert len(ktsim.load("b/model.ckpt").parameters()["prerequisites"]) == 9


def test_a_checkpoint_of_format_1_loses_its_hashes_when_saved_again(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/checkpoints/v1/bkt_f.ckpt", tmp_path))
    hashes = torch.load(path)["seen_learners"].numpy()
    assert all(one.tobytes() in path.read_bytes() for one in hashes)
    ktsim.load(path).save(path)
    assert len(hashes) and not any(one.tobytes() in path.read_bytes() for one in hashes)


def test_split_csv_keeps_training_learners_out_of_a_changed_log(command, answers):
    train(command)
    parts = pd.read_csv("run/split.csv", dtype=str)
    assert list(parts) == ["learner", "part"]
    assert parts["part"].value_counts().to_dict() == {"train": 29, "validation": 3, "test": 8}
    fitted = ktsim.load("run/model.ckpt").checkpoint.fitted_learners
    assert len(fitted) == 32 and set(fitted) < set(answers["learner"])

    answers[answers.groupby("learner").cumcount() > 0].to_csv("cut.csv", index=False)
    shutil.copytree("run", "moved")
    metrics, printed = retest(command, "moved/model.ckpt", "cut.csv")
    assert metrics["test/next/n"] == 8 * 69 and "no split.csv" not in printed
    assert "fitted on them: 32 learner" in printed
    assert retest(command, "moved/model.ckpt")[0]["test/next/n"] == 8 * 70


@pytest.mark.parametrize("stranger", ["split.csv", "model.ckpt"])
def test_another_runs_split_is_not_trusted(command, answers, stranger):
    train(command)
    train(command, "split.seed=1", folder="other")
    own = metrics_in("run" if stranger == "split.csv" else "other")
    shutil.copy(f"other/{stranger}", "run")
    metrics, printed = retest(command, "run/model.ckpt", "answers.csv")
    assert metrics["test/next/auc"] == own["test/next/auc"] and "made again" in printed

    answers[1:].groupby("learner").tail(-1).to_csv("cut.csv", index=False)
    assert "training learners are unknown" in retest(command, "run/model.ckpt", "cut.csv")[1]
    assert "Training learners may have been tested" in Path("again/report.html").read_text()


def test_a_checkpoint_moved_away_asks_for_its_log(command, answers):
    train(command)
    shutil.copy("run/model.ckpt", ".")
    with pytest.raises(SystemExit, match="does not say where its log is"):
        retest(command, "model.ckpt")


def test_one_learner_is_tested_on_the_last_fifth(command, answers):
    one = answers[:500].assign(learner="me")
    one.to_csv("answers.csv", index=False)
    assert "Split by time" in train(command)
    expected = log_loss(one["correct"][400:], ktsim.load("run/model.ckpt").predict(one)[400:])
    for metrics in (metrics_in("run"), retest(command, "run/model.ckpt")[0]):
        assert metrics["test/next/n"] == 100
        assert metrics["test/next/log_loss"] == pytest.approx(expected, abs=1e-5)
    assert pd.read_parquet("run/predictions.parquet")["step"].tolist() == [*range(400, 500)]


def test_predictions_are_the_test_learners_next_step_rows(command, answers):
    train(command)
    model = ktsim.load("run/model.ckpt")
    expected = answers.assign(
        step=answers.groupby("learner").cumcount(), p_correct=model.predict(answers)
    )[~answers["learner"].isin(model.checkpoint.fitted_learners)]
    pd.testing.assert_frame_equal(
        pd.read_parquet("run/predictions.parquet"),
        expected[["learner", "step", "question", "correct", "p_correct"]].reset_index(drop=True),
        atol=1e-6,
    )


def test_a_run_says_whether_it_has_a_clock(command, answers):
    printed = train(command)
    assert "skills, no clock" in printed and "has no clock" in Path("run/report.html").read_text()
    hours = pd.to_timedelta(answers.index, unit="h")
    answers.assign(time=pd.Timestamp("2024-01-13") + hours).to_csv("timed.csv", index=False)
    printed = train(command, path="timed.csv", folder="timed")
    assert "skills, a clock" in printed and "ignores the log's clock" in printed
    assert "bkt ignores it" in Path("timed/report.html").read_text()


def test_the_split_is_read_only_when_asked_for_and_never_for_a_replaced_file(fitted, tmp_path):
    def save(name, learner):
        fitted(name).save(tmp_path / "model.ckpt")
        write_split(tmp_path, pd.DataFrame({"learner": [learner], "part": "train"}))
        tie_to_split(tmp_path / "model.ckpt")
        return ktsim.load(tmp_path / "model.ckpt").checkpoint

    replaced, latest = save("bkt", "ann"), save("bkt_f", "bo")
    assert replaced.fitted_learners is None and list(latest.fitted_learners) == ["bo"]
