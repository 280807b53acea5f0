"""Training by gradient steps, under Lightning."""

import logging
import os
import signal
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from ktsim import slurm
from ktsim.checkpoint import save_plain
from ktsim.config import Settings
from ktsim.errors import KtsimError
from ktsim.evaluation.metrics import Metrics
from ktsim.run_folder import RESUME
from ktsim.training import hardware
from ktsim.training.callbacks import KeepBest, LeaveSigterm, Progress
from ktsim.training.modules import GradientDescent

logger = logging.getLogger(__name__)


def descend(
    module: GradientDescent,
    settings: Settings,
    folder: Path | None,
    on_best: Callable[[], None],
    on_epoch: Callable[[int, Metrics, float], None],
) -> tuple[list[Metrics], int]:
    """Leaves the best weights in `module.tracer`. Returns each epoch's scores, and the best one."""
    best = KeepBest(on_best, **settings["early_stopping"])
    callbacks = [LeaveSigterm(), best, Progress(on_epoch)]
    callbacks += [_SaveForResume(folder)] if folder else []
    with _quiet():
        trainer = _trainer(settings["trainer"], callbacks)
        _announce(trainer, settings)
        resume = folder / RESUME if folder and (folder / RESUME).exists() else None
        if resume:
            if not zipfile.is_zipfile(resume):  # as a power cut can leave it
                raise KtsimError(f"{resume} is damaged. Delete it, to train from the start.")
            logger.info("Resuming from %s", resume)
        try:
            trainer.fit(module, ckpt_path=resume, weights_only=True)
        except SIGTERMException:  # it came just before `LeaveSigterm` could act
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # Lightning exits on Ctrl-C
                raise error.__context__ from None
            raise
    module.tracer.load_state_dict(best.weights)
    module.tracer.eval().move_to(trainer.strategy.root_device)
    return best.history, best.best_epoch


def _trainer(settings: Settings, callbacks: list[pl.Callback]) -> pl.Trainer:
    # In a Slurm job, Lightning resumes from any hpc_ckpt_N.ckpt in its root, whoever left it.
    chosen: Settings = {
        "accelerator": hardware.accelerator(settings),
        "default_root_dir": os.devnull,
    }
    try:
        return pl.Trainer(
            **settings | chosen,
            callbacks=callbacks,
            logger=False,
            plugins=[_AtomicIO(), *_cluster(settings)],
            num_sanity_val_steps=0,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise KtsimError(f"Bad trainer setting: {reason} Try trainer=cpu.") from None


def _cluster(settings: Settings) -> list[Any]:
    """Left to itself, Lightning takes each task that a Slurm job may run for one of the fit's."""
    if hardware.is_started_by_srun(settings):
        return [SLURMEnvironment(auto_requeue=False)]
    if not hardware.is_parallel(settings) or (slurm.job_id() and "RANK" not in os.environ):
        return [LightningEnvironment()]
    return []


def _announce(trainer: pl.Trainer, settings: Settings) -> None:
    where = f"{torch.get_num_threads()} thread(s)"
    if trainer.world_size > 1:
        where += f" in each of {trainer.world_size} processes"
    device = trainer.strategy.root_device.type
    logger.info("Fitting %s on %s (%s)", settings["model"]["name"], where, device)
    if (
        device == "cpu"
        and settings["trainer"]["accelerator"] == "auto"
        and torch.cuda.is_available()
    ):
        logger.info("There is a GPU too, which the trainer gpu uses.")


class _AtomicIO(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_plain(path, checkpoint)


class _SaveForResume(pl.Callback):
    def __init__(self, folder: Path) -> None:
        self.path = folder / RESUME

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)


@contextmanager
def _quiet() -> Iterator[None]:
    """Quieten Lightning, and leave the caller's program as it was."""
    chatter = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [log.level for log in chatter]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for log in chatter:
            log.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for log, level in zip(chatter, levels, strict=True):
                log.setLevel(level)
