"""Commands that are stopped, requeued, or short of disk or memory."""

import ctypes
import os
import resource
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
import yaml

import ktsim
from ktsim import run_folder
from ktsim.cli.main import run_guarded
from ktsim.files import write_text
from ktsim.models import compiled
from ktsim.simulation.responses import ResponseTable
from ktsim.training import hardware
from ktsim.training.modules import GradientDescent
from tests.commands.test_train import DKT
from tests.helpers import EXAMPLES, SMALL

pytestmark = pytest.mark.usefixtures("no_charts")

DDP = {"accelerator": "auto", "strategy": "ddp", "devices": 2, "num_nodes": 1}
SINGLE = {"accelerator": "auto", "devices": 1}


@pytest.fixture
def slurm(monkeypatch):
    """Sets Slurm's variables, in an environment that is put back afterwards."""
    monkeypatch.setattr(os, "isatty", lambda _: False)
    with mock.patch.dict(os.environ):
        yield lambda **values: os.environ.update(
            {f"SLURM_{name.upper()}": str(value) for name, value in values.items()}
        )


def signal_in_training(monkeypatch, epoch, *numbers):
    step, waiting = GradientDescent.training_step, list(numbers)

    def signalled(self, batch):
        while self.current_epoch == epoch and waiting:
            signal.raise_signal(waiting.pop(0))
        return step(self, batch)

    monkeypatch.setattr(GradientDescent, "training_step", signalled)


def test_a_requeued_job_resumes_from_its_own_folder(command, slurm, monkeypatch):
    asked = []
    monkeypatch.setattr("subprocess.run", lambda words, **_: asked.append(words))
    slurm(job_id=77, ntasks=4, procid=0, job_name="mine")  # sbatch --ntasks=4, with no srun
    Path("hpc_ckpt_1.ckpt").write_text("left by another program")
    arguments = [*DKT, "task=next_step", "evaluation.practice_skills=0"]
    signal_in_training(monkeypatch, 2, signal.SIGUSR1, signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        command("train", *arguments)
    assert stop.value.code == 143 and asked == [["scontrol", "requeue", "77"]]
    printed = command("train", *arguments).partition("Resuming")[2]
    assert "epoch  3" in printed and "epoch  2" not in printed
    [folder] = Path("runs").iterdir()
    assert (folder / "metrics.json").exists() and len(list(Path().rglob("hpc_*"))) == 1


def test_a_fit_leaves_signals_to_its_caller(log, monkeypatch):
    caught = []
    usual = signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))  # as submitit
    try:
        signal_in_training(monkeypatch, 0, signal.SIGTERM)
        model = ktsim.fit(log[:700], "dkt", trainer={"max_epochs": 2}, **SMALL["dkt"])
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert caught == [signal.SIGTERM] and len(model.history) == 2
    signal_in_training(monkeypatch, 0, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        ktsim.fit(log[:700], "dkt", **SMALL["dkt"])


def test_sigterm_leaves_no_half_of_an_output(command, fitted, monkeypatch):
    def parts(_):
        yield pd.DataFrame({"correct": [1]})
        signal.raise_signal(signal.SIGTERM)

    fitted("bkt").save("model.ckpt")
    monkeypatch.setattr(ResponseTable, "in_parts", parts)
    with pytest.raises(SystemExit) as stop:
        command("simulate", "checkpoint=model.ckpt", f"questions='{EXAMPLES}/questions.csv'")
    assert stop.value.code == 143 and os.listdir() == ["model.ckpt"]


def test_sigterm_is_not_lost_in_a_callback_from_c(monkeypatch):
    def compiling():
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
        for _ in range(500):
            time.sleep(0.01)

    monkeypatch.setattr("ktsim.cli.main.show_messages", lambda: None)
    with pytest.raises(SystemExit) as stop:
        run_guarded(compiling)
    assert stop.value.code == 143


def test_the_next_write_clears_what_a_kill_left(tmp_path):
    dead, other = tmp_path / ".a.csv.0123abcd.partial", tmp_path / ".b.csv.0123abcd.partial"
    alive = tmp_path / ".a.csv.4567abcd.partial"
    for file in (dead, other, alive):
        file.touch()
    for file in (dead, other):
        os.utime(file, (0, 0))
    write_text(tmp_path / "a.csv", "whole")
    assert set(tmp_path.iterdir()) == {tmp_path / "a.csv", other, alive}


@contextmanager
def room_for(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("size", [0, 3000, 20_000])
def test_a_full_disk_keeps_the_earlier_file(fitted, tmp_path, size):
    model = fitted("dkt")
    model.save(path := tmp_path / "model.ckpt")
    before = path.read_bytes()
    with pytest.raises(ktsim.KtsimError, match=r"model\.ckpt: .*Make room"), room_for(size):
        model.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_folder_that_cannot_be_made_is_named(command):
    Path("taken").touch()
    for name in ("train", "simulate", "ppo", "bench"):
        with pytest.raises(SystemExit, match=r"taken/run: Not a directory.*hydra\.run\.dir"):
            command(name, "hydra.run.dir=taken/run")


def test_a_kernel_runs_where_no_cache_can_be_kept():
    nowhere = {}
    exec("def twice(x): return 2 * x", nowhere)  # Numba finds no folder for it, as in a container
    assert compiled.kernel(nowhere["twice"])(21) == 42


def test_a_good_checkpoint_is_not_blamed_for_the_machine(command, fitted, monkeypatch):
    fitted("bkt").save("model.ckpt")
    monkeypatch.setattr("ktsim.checkpoint.build_tracer", lambda *_: torch.empty(2**60))
    with pytest.raises(SystemExit, match="out of memory"):
        command("simulate", "checkpoint=model.ckpt", "generate=1")


def test_a_copy_of_a_command_waits_for_the_first(tmp_path):
    def claim():
        with run_folder.claimed(tmp_path, {"seed": 0}, {"files": [], "test": {}}) as finished:
            found.append(finished)

    found, copy = [], threading.Thread(target=claim)
    with run_folder.claimed(tmp_path, {"seed": 0}, {"files": [], "test": {}}):
        copy.start()
        copy.join(0.2)
        (tmp_path / "metrics.json").touch()
    copy.join()
    assert found == [True]


def test_slurm_is_asked_for_the_trainers_gpus(command):
    def gpus(*trainer):
        printed = command(
            "train", "cluster=slurm", *trainer, "--cfg=all", "--resolve", "-p", "hydra.launcher"
        )
        return yaml.safe_load(printed)["gpus_per_node"]

    assert [gpus(), gpus("trainer=gpu")] == [None, 1]
    assert gpus("trainer=ddp", "trainer.accelerator=gpu") == 2


def test_tasks_of_srun_must_match_the_trainer(slurm):
    slurm(job_id=1, ntasks=4, step_num_tasks=4, nnodes=1, procid=3)
    assert hardware.is_first_process(SINGLE) and not hardware.is_first_process(DDP)
    with pytest.raises(ktsim.KtsimError, match="--nodes=1 --ntasks-per-node=2"):
        hardware.check_trainer(DDP)
    hardware.check_trainer(DDP | {"devices": 4})


@pytest.mark.parametrize(("cuda", "in_parallel"), [(False, "cpu"), (True, "cuda")])
def test_the_default_device(monkeypatch, cuda, in_parallel):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    assert [hardware.accelerator(trainer) for trainer in (SINGLE, DDP)] == ["cpu", in_parallel]
