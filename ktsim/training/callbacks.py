"""What happens after each epoch: early stopping, and progress. And how a fit is stopped."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
from torch import Tensor
from tqdm import tqdm

from ktsim.errors import Count, NonNegative, checked
from ktsim.evaluation.metrics import Metrics, lower_is_better
from ktsim.training.modules import GradientDescent

logger = logging.getLogger(__name__)


class KeepBest(pl.Callback):
    """Remembers the best weights, and stops once they have not been bettered for a while."""

    @checked
    def __init__(
        self, on_best: Callable[[], None], monitor: str, patience: Count, min_delta: NonNegative
    ) -> None:
        self.on_best = on_best
        self.monitor = monitor
        self.patience = patience
        self.min_delta = min_delta
        self.history: list[Metrics] = []
        self.best_epoch = 0
        self.stale_epochs = 0
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        assert isinstance(module, GradientDescent)
        metrics = module.scores
        self.history.append(metrics)
        gain = metrics[self.monitor] - self.history[self.best_epoch][self.monitor]
        gain = -gain if lower_is_better(self.monitor) else gain
        is_first = not self.weights or module.began_unsettled
        self.stale_epochs = 0 if gain > self.min_delta or is_first else self.stale_epochs + 1
        if gain > 0 or is_first:
            self.best_epoch = len(self.history) - 1
            self.weights = {
                name: value.cpu().clone() for name, value in module.tracer.state_dict().items()
            }
            if trainer.is_global_zero:
                self.on_best()
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(self.is_done, all=False)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.should_stop = self.is_done

    @property
    def is_done(self) -> bool:
        return self.stale_epochs >= self.patience

    def state_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("history", "best_epoch", "stale_epochs", "weights")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class LeaveSigterm(pl.Callback):
    """Gives SIGTERM back to the program. Lightning's handler would exit with status 0, even where
    a launcher ignores the signal in order to requeue the job."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if threading.current_thread() is threading.main_thread() and self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.strategy.launcher:  # the processes that this one has started
            trainer.strategy.launcher.kill(signal.SIGTERM)


class Progress(pl.Callback):
    """A bar within an epoch on a terminal, and its number, scores and seconds after it."""

    def __init__(self, on_epoch: Callable[[int, Metrics, float], None]) -> None:
        self.on_epoch = on_epoch

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.began = time.perf_counter()
        hidden = not (
            sys.stderr.isatty() and trainer.is_global_zero and logger.isEnabledFor(logging.INFO)
        )
        self.bar = tqdm(
            total=trainer.num_training_batches,
            desc=f"epoch {trainer.current_epoch + 1}",
            leave=False,
            disable=hidden,
        )

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.bar.close()
        assert isinstance(module, GradientDescent)
        if trainer.is_global_zero:
            self.on_epoch(
                trainer.current_epoch + 1, module.scores, time.perf_counter() - self.began
            )
