import os
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ktsim.training.fit import train
from tests.commands.test_train import DKT, run_script
from tests.helpers import QUICK, metrics_in


def test_the_study_narrows_goes_on_past_a_failure_and_skips_finished_jobs(command, monkeypatch):
    monkeypatch.setenv("KTSIM_DATA", "nothing-here")
    arguments = ["-m", "experiment=dissertation", "dataset=spanish,demo", "model=bkt_f", *QUICK[2:]]
    written = set()
    for _ in range(2):
        with pytest.raises(
            SystemExit, match=r"(?s)1 job\(s\) failed.*spanish/preprocessed_data_train.csv"
        ):
            command("train", *arguments)
        [metrics] = Path("runs").glob("*/1/metrics.json")
        written.add(metrics.stat().st_mtime_ns)
    assert len(written) == 1
    assert "top5/task2/threshold/auc" in metrics_in(metrics.parent)
    page = (metrics.parents[1] / "report.html").read_text()
    assert "1 job(s) failed" in page and "Pre-test length: top five learners (optimistic)" in page


def test_the_study_has_dkt_with_both_inputs(command):
    def embedding(model, dataset):
        return yaml.safe_load(
            command("train", f"model={model}", f"dataset={dataset}", "--cfg", "job", "--resolve")
        )["model"]["embedding"]

    assert [
        embedding(m, d)
        for d in ("statics", "spanish")
        for m in ("dkt", "variants/dkt_other_inputs")
    ] == ["question", "skill", "skill", "question"]


def test_joblib_folds_do_not_oversubscribe(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    done = run_script(
        tmp_path,
        "-m",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "model=bkt",
        "split.folds=2",
        "split.fold=0,1",
        *QUICK,
        "hydra.sweep.dir=cv",
    )
    assert done.returncode == 0, done.stderr
    assert [metrics_in(tmp_path / f"cv/{job}")["test/next/n"] for job in (0, 1)] == [20 * 70] * 2
    assert done.stdout.count(f"on {max(1, len(os.sched_getaffinity(0)) // 2)} thread") == 2
    assert pd.read_csv(tmp_path / "cv/report.csv")["runs"].tolist() == [2]


def test_submitit_and_that_a_fit_in_one_call_does_without_lightning(tmp_path, command, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = run_script(
        tmp_path,
        "-m",
        "hydra/launcher=submitit_local",
        "model=bkt",
        *QUICK,
        "hydra.sweep.dir=sweep",
    )
    assert done.returncode == 0, done.stderr
    assert metrics_in(tmp_path / "sweep/0")["test/next/n"] == 8 * 70
    imports = "".join(path.read_text() for path in tmp_path.rglob("*_log.err"))
    assert "ktsim.training.fit" in imports
    assert "pytorch_lightning" not in imports and "lightning_fabric" not in imports
    launcher = yaml.safe_load(command("train", "cluster=slurm", "--cfg", "hydra"))["hydra"][
        "launcher"
    ]
    assert launcher["_target_"].endswith("SlurmLauncher") and launcher["cpus_per_task"] == 4


@pytest.mark.usefixtures("no_charts")
def test_a_stored_search_maximises_past_a_failed_trial_and_goes_on(command, monkeypatch):
    search = [
        *("search=optuna", "-m", "hydra.sweep.dir=search", "hydra.sweeper.n_trials=3"),
        *("hydra.sweeper.storage=sqlite:///trials.db", "hydra.sweeper.study_name=penalty"),
        *("model=irt", "model.penalty=tag(log,interval(0.1,1000))", "task=next_step", *QUICK),
        *("early_stopping.monitor=val/next/auc", "evaluation.practice_skills=0"),
    ]
    faults = [ZeroDivisionError("a fault")]

    def faulty(*given, **named):
        if faults:
            raise faults.pop()
        return train(*given, **named)

    monkeypatch.setattr("ktsim.cli.train.train", faulty)
    with pytest.raises(SystemExit, match=r"(?s)1 job\(s\) failed.*ZeroDivisionError: a fault"):
        command("train", *search)
    assert pd.read_csv("search/report.csv")["runs"].sum() == 2
    command("train", *search, "hydra.sweeper.n_trials=2", "hydra.sweeper.sampler.seed=1")
    aucs = {metrics_in(path.parent)["val/next/auc"] for path in Path().rglob("metrics.json")}
    best = yaml.safe_load(Path("search/optimization_results.yaml").read_text())["best_value"]
    assert len(aucs) == 4 and best == -max(aucs)


def test_two_processes_count_each_row_once_and_one_writes(tmp_path, command, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = run_script(tmp_path, *DKT, "trainer=ddp", "trainer.accelerator=cpu")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report:") == 1 and "2 processes" in done.stdout
    [folder] = (tmp_path / "runs").iterdir()
    command("simulate", f"checkpoint={folder}/model.ckpt", *QUICK[2:], "hydra.run.dir=single")
    single, together = metrics_in("single"), metrics_in(folder)
    assert together["test/next/n"] == 8 * 70 and together["val/next/n"] == 3 * 70
    assert single == pytest.approx({key: together[key] for key in single})


def test_a_direct_fit_under_ddp_says_so_and_works(command):
    assert "one process" in command(
        "train", "model=bkt", "trainer=ddp", *QUICK, "hydra.run.dir=run"
    )
    assert metrics_in("run")["test/next/n"] == 8 * 70
