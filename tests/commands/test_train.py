import getpass
import json
import re
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from wandb.proto.wandb_internal_pb2 import Record

import ktsim
from ktsim.training.modules import GradientDescent
from tests.helpers import EXAMPLES, QUICK, ROOT, metrics_in

DKT = ["model=dkt", "model.hidden_size=16", "trainer.max_epochs=3", *QUICK]


def test_a_run_and_its_checkpoint(command):
    printed = command("train", "model=bkt_f", *QUICK, "hydra.run.dir=run")
    metrics = metrics_in("run")
    assert (
        f"{metrics['test/next/auc']:.3f}" in printed
        and f"{metrics['baseline/question_mean/task1/auc']:.3f}" in printed
    )
    assert metrics["test/task1/sampled/n"] == metrics["baseline/majority/task1/n"] == 8 * 20
    assert metrics["test/next/n"] == 8 * 70
    assert list(pd.read_csv("run/parameters/skills.csv")) == [
        "skill",
        "prior",
        "learn",
        "forget",
        "guess",
        "slip",
    ]

    command(
        "simulate", "checkpoint=run/model.ckpt", "task=task2", *QUICK[2:], "hydra.run.dir=again"
    )
    again = metrics_in("again")
    assert again == {key: metrics[key] for key in again} and "test/task1/sampled/auc" not in again


def test_an_interrupted_run_resumes_to_the_same_result(command, monkeypatch):
    command("train", *DKT, "hydra.run.dir=whole")
    step = GradientDescent.training_step

    def interrupted(self, batch):
        if self.current_epoch == 2:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(GradientDescent, "training_step", interrupted)
        command("train", *DKT, "hydra.run.dir=parts")
    assert ktsim.load("parts/model.ckpt").name == "dkt"
    shutil.copytree("parts", "cut")
    Path("cut/resume.ckpt").write_bytes(Path("parts/resume.ckpt").read_bytes()[:4096])
    with pytest.raises(SystemExit, match=r"resume\.ckpt is damaged"):
        command("train", *DKT, "hydra.run.dir=cut")
    printed = command("train", *DKT, "hydra.run.dir=parts").partition("Resuming")[2]
    assert "epoch  3" in printed and "epoch  2" not in printed
    assert metrics_in("parts") == metrics_in("whole")

    with pytest.raises(SystemExit, match=r"holds another run \(different in: seed\)"):
        command("train", *DKT, "seed=1", "hydra.run.dir=whole")
    assert metrics_in("parts") == metrics_in("whole")


def test_fit_and_the_command_make_the_same_model(command, log):
    log.to_csv("train.csv", index=False)
    log[:70].assign(learner="other").to_csv("test.csv", index=False)
    files = ["dataset=file", "dataset.path=train.csv"]
    command(
        "train",
        *files,
        "dataset.test_path=test.csv",
        "trainer.max_epochs=1",
        *QUICK[2:],
        "hydra.run.dir=run",
    )
    fitted = ktsim.fit(log, trainer={"max_epochs": 1})
    torch.testing.assert_close(
        ktsim.load("run/model.ckpt").tracer.state_dict(), fitted.tracer.state_dict()
    )
    with pytest.raises(SystemExit, match="fitted on every learner"):
        command("simulate", "checkpoint=run/model.ckpt", *files)
    with pytest.raises(SystemExit, match="share learners"):
        command("train", *files, "dataset.test_path=train.csv")


def test_short_data_skips_a_task(command):
    printed = command(
        "train",
        "model=bkt",
        *QUICK,
        "dataset.answers=35",
        "task.task1.window=30",
        "hydra.run.dir=run",
    )
    assert "Skipping task2 on the test learners" in printed
    assert "test/task1/sampled/auc" in metrics_in(
        "run"
    ) and "test/task2/sampled/auc" not in metrics_in("run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model=lstm"], "(?s)Could not find 'model/lstm'.*dkt_plus"),
        (["model.size=3"], "Could not override 'model.size'"),
        (["model=dkt", "model.embedding=both"], "embedding='both'.*'question', 'skill' or 'joint'"),
        (["model.training.learning_rate=-1"], "learning_rate=-1"),
        (["+trainer.precision=bf16-mixed"], "precision=bf16-mixed.*32 bits"),
        (["seed=x"], "seed='x'"),
        (["dataset=file"], "Add dataset.path"),
        (["dataset=file", "dataset.path=nowhere.csv"], "nowhere.csv: no such file"),
        (["dataset=file", "dataset.path=a (1).csv"], "two quotes"),
        (
            ["model=bkt", "dataset.learners=30", "early_stopping.monitor=auc"],
            "has no value.*val/next/auc",
        ),
        (["hydra/launcher=joblib"], "Add -m"),
        pytest.param(
            ["trainer=gpu"],
            "trainer=cpu",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_wrong_options_get_a_short_error_and_leave_nothing(command, arguments, message):
    with pytest.raises(SystemExit, match=message) as error:
        command("train", "logger=csv", *arguments)
    assert len(str(error.value)) < 600 and not list(Path().iterdir())


def test_simulating_responses(command, fitted):
    fitted("hybrid").save("model.ckpt")
    shutil.copy(EXAMPLES / "pretest.csv", "pretest.csv")
    arguments = [
        "checkpoint=model.ckpt",
        "pretest=pretest.csv",
        f"questions='{EXAMPLES}/questions.csv'",
        "samples=3",
    ]
    command("simulate", *arguments, "output=out.csv")
    expected = fitted("hybrid").simulate("pretest.csv", EXAMPLES / "questions.csv", samples=3)
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv"), expected, check_dtype=False, check_categorical=False
    )
    for output, message in [
        ("output=out.csv", "exists"),
        ("output=./pretest.csv", "one of the inputs"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command("simulate", *arguments, output, f"overwrite={'inputs' in message}")
    assert sorted(path.name for path in Path().iterdir()) == [
        "model.ckpt",
        "out.csv",
        "pretest.csv",
    ]


def wandb_records(path):
    """A .wandb file is a short header, then LevelDB log records in blocks of 32 KiB."""
    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def run_script(folder, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "train.py", *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )


def test_each_job_of_a_sweep_is_a_discreet_offline_wandb_run_in_one_group(tmp_path, log):
    for git in (["init"], ["remote", "add", "origin", "file:///secret-remote"]):
        subprocess.run(["git", *git], cwd=tmp_path, check=True, capture_output=True)
    log.to_csv(tmp_path / "secret-class.csv", index=False)
    data = ["dataset=file", f"dataset.path={tmp_path}/secret-class.csv"]
    elsewhere = f"+trainer.default_root_dir={tmp_path}"
    done = run_script(
        tmp_path,
        "-m",
        "model=bkt_f",
        "seed=0,1",
        *data,
        elsewhere,
        QUICK[2],
        "hydra.sweep.dir=sweep",
    )
    assert done.returncode == 0 and done.stdout.count("wandb sync") == 2, done.stderr
    ids = set()
    for job in (0, 1):
        [path] = (tmp_path / f"sweep/{job}/wandb").glob("offline-run-*/*.wandb")
        records = list(wandb_records(path))
        run = next(record.run for record in records if record.HasField("run"))
        logged = {
            "/".join(item.nested_key) or item.key: item.value_json
            for record in records
            for item in record.history.item
        }
        ids.add(run.run_id)
        assert run.run_group == "sweep"
        assert {item.key: item.value_json for item in run.config.update}["seed"] == str(job)
        for key in ("test/task1/sampled/auc", "val/next/auc", "test/task2/sampled/score_distance"):
            assert json.loads(logged[key]) == pytest.approx(
                metrics_in(tmp_path / f"sweep/{job}")[key]
            )
        assert {"tables/results", "curves/length_table"} <= {
            "/".join(key.split("/")[:2]) for key in logged
        }
        # W&B uploads these records and files/. Its logs/ stay on the machine.
        files = [file for file in (path.parent / "files").rglob("*") if file.is_file()]
        assert all(file.name.endswith(".table.json") for file in files)
        assert json.loads(logged["tables/results/path"]) in {
            file.relative_to(path.parent / "files").as_posix() for file in files
        }
        sent = "\n".join([*map(str, records), *(file.read_text() for file in files)])
        names = "|".join(map(re.escape, [socket.gethostname(), getpass.getuser()]))
        assert not re.findall(rf'learner-|secret|"[/~]\w.*|"(?:{names})\\?"', sent)
        assert not {"stats", "environment", "artifact"} & {
            record.WhichOneof("record_type") for record in records
        }
    assert len(ids) == 2
