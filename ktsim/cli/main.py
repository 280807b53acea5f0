"""What the Hydra commands share: start-up, the run's folder, and errors without tracebacks."""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ktsim import slurm
from ktsim.cli import sweeps
from ktsim.cli.arguments import for_hydra
from ktsim.cli.endings import orderly_signals, short_errors
from ktsim.config import CONF, registered_models, to_settings
from ktsim.errors import KtsimError

logger = logging.getLogger(__name__)


def train() -> None:
    _launch("train")


def simulate() -> None:
    _launch("simulate")


def ppo() -> None:
    _launch("ppo")


def bench() -> None:
    _launch("bench")


def show_messages() -> None:
    messages = logging.getLogger("ktsim")
    if not messages.handlers:
        messages.addHandler(logging.StreamHandler(sys.stdout))
        messages.setLevel(logging.INFO)
        messages.propagate = False


def run_guarded(command: Callable[[], Any]) -> None:
    show_messages()
    with orderly_signals(), short_errors(), sweeps.reported():
        command()


def _launch(command: str) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us
    # Hydra takes -m before or after the settings, but not among them.
    words = sorted(sys.argv[1:], key=lambda word: word not in ("-m", "--multirun"))
    sys.argv[1:] = map(for_hydra, words)
    _name_folders(command)
    OmegaConf.register_new_resolver("ktsim.gpus", _gpus, replace=True)
    if command in ("train", "bench"):
        _offer_registered_models()
    run_guarded(hydra.main(str(CONF), command, version_base="1.3")(_job))


def _name_folders(command: str) -> None:
    """In the environment, so that a launcher's workers agree. A name that comes from the command
    lets the same command find its work again: in a sweep, and in a requeued Slurm job."""
    words = sorted(
        word
        for word in sys.argv[1:]
        if not word.lstrip("+").startswith(("hydra/launcher", "hydra.launcher"))
    )
    name = sweeps.short_hash([command, words])
    os.environ["KTSIM_SWEEP"] = f"sweep-{name}"
    if slurm.job_id() and not os.isatty(0):  # a job at a terminal is never requeued
        os.environ["KTSIM_RUN"] = f"slurm-{slurm.job_id()}-{name}"
    else:
        os.environ["KTSIM_RUN"] = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}"


def _gpus(accelerator: str, devices: int) -> int | None:
    """How many to ask Slurm for, on each node."""
    return devices if accelerator in ("gpu", "cuda") else None


def _offer_registered_models() -> None:
    """Other packages' models join the options of `model=`."""
    for name in registered_models():
        try:
            settings = _import_quickly("ktsim.registry").find_model(name)[1]
        except KtsimError as error:
            logger.warning("Leaving out the model %s. %s", name, error)
        else:
            ConfigStore.instance().store(name, settings, group="model")


def _job(config: DictConfig) -> float | None:
    show_messages()
    job = HydraConfig.get()
    folder, overrides = Path(job.runtime.output_dir), list(job.overrides.task)
    run = partial(_run, str(job.job.config_name), config)
    try:
        if job.mode == RunMode.MULTIRUN:
            logger.info("\nJob %s: %s", job.job.num, " ".join(overrides))
            if job.runtime.choices["hydra/sweeper"] != "basic":
                folder = sweeps.trial_folder(folder, config, overrides)
            return sweeps.run_job(partial(run, folder, Path(job.sweep.dir).name), folder, overrides)
        with short_errors():  # before Hydra adds a line of its own
            if job.runtime.choices["hydra/launcher"] != "basic":
                raise KtsimError("A launcher runs the jobs of a sweep. Add -m.")
            return run(folder, None)
    finally:
        with contextlib.suppress(OSError):  # Hydra has made it, even if nothing was to be written
            folder.rmdir()
            if folder.parent.name == "runs":
                folder.parent.rmdir()


def _run(command: str, config: DictConfig, folder: Path, sweep: str | None) -> float | None:
    module = _import_quickly(f"ktsim.cli.{command}")
    result: float | None = module.run(to_settings(config), folder, sweep)
    return result


def _import_quickly(name: str) -> ModuleType:
    """Imports make millions of objects that stay for good, and searching them for garbage, then
    and at exit, would take a good part of a short command's time."""
    if name not in sys.modules:
        gc.disable()
        importlib.import_module(name)
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
    return sys.modules[name]
