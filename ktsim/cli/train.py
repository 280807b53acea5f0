"""train.py: fit a model, test its best checkpoint, and record the run."""

import logging
import time
from pathlib import Path

import pandas as pd

from ktsim import run_folder, slurm
from ktsim.cli.finish import finish_run, write_rows
from ktsim.cli.start_from import load_start
from ktsim.config import Settings
from ktsim.data.datasets import load_dataset
from ktsim.data.splits import Split, show_summary
from ktsim.errors import KtsimError
from ktsim.evaluation.metrics import Metrics, lower_is_better
from ktsim.evaluation.practice import study_practice
from ktsim.evaluation.protocol import read_tasks
from ktsim.evaluation.testing import Evaluation
from ktsim.files import write_json, write_table
from ktsim.models.base import Tracer
from ktsim.split_file import write_split
from ktsim.training.fit import Fitted, train
from ktsim.training.hardware import check_trainer, is_first_process, is_parallel
from ktsim.training.tracking import Tracker, run_name, tracking
from ktsim.training.warm_start import split_after

logger = logging.getLogger(__name__)


def run(settings: Settings, folder: Path, sweep: str | None) -> float | None:
    """Returns what a search should minimise: the monitored score, negated if higher is better."""
    check_trainer(trainer := settings["trainer"])
    if not (writes := is_first_process(trainer)):
        logging.getLogger("ktsim").setLevel(logging.ERROR)
    if sweep and is_parallel(trainer) and slurm.copies() == 1 and trainer["devices"] != 1:
        raise KtsimError(
            "trainer=ddp cannot start its processes inside a local sweep. Drop -m, or use "
            "cluster=slurm."
        )
    evaluate = Evaluation(read_tasks(settings["task"]), settings["seed"], **settings["evaluation"])
    earlier = load_start(settings)
    start = earlier.tracer if earlier else None
    split = split_after(earlier, load_dataset(settings["dataset"]), **settings["split"])
    show_summary(split.summary)
    if split.test.empty:
        raise KtsimError("There are no test learners. Raise split.test above 0.")

    if not writes:
        if not (folder / run_folder.METRICS).exists():
            train(split, settings, folder, earlier=start)
        return None
    with run_folder.claimed(folder, settings, split.summary) as finished:
        if finished:
            metrics = run_folder.Run.read(folder).metrics
        else:
            logger.info("Run folder: %s", folder)
            write_split(folder, split.parts)
            metrics = _train_and_test(settings, split, evaluate, folder, sweep, start)
    monitor = settings["early_stopping"]["monitor"]
    return metrics[monitor] if lower_is_better(monitor) else -metrics[monitor]


def _timed_fit(
    split: Split, settings: Settings, folder: Path, tracker: Tracker, start: Tracer | None
) -> Fitted:
    """The time is noted after each epoch, so that a resumed run can count on from it."""
    is_resumed = (folder / run_folder.RESUME).exists()
    earlier = run_folder.read_timing(folder).get("train/fit_seconds", 0) if is_resumed else 0
    began = time.perf_counter() - earlier

    def note_time() -> None:
        write_json(folder / run_folder.TIMING, {"train/fit_seconds": time.perf_counter() - began})

    def on_epoch(metrics: Metrics) -> None:
        note_time()
        tracker.log(metrics)

    fitted = train(split, settings, folder, on_epoch, earlier=start)
    note_time()
    return fitted


def _train_and_test(
    settings: Settings,
    split: Split,
    evaluate: Evaluation,
    folder: Path,
    sweep: str | None,
    start: Tracer | None,
) -> dict[str, float]:
    name = run_name(settings, settings["model"]["name"], f"seed{settings['seed']}")
    with tracking(settings, split.summary, folder, name, sweep) as tracker:
        try:
            fitted = _timed_fit(split, settings, folder, tracker, start)
        except (KeyboardInterrupt, SystemExit):
            logger.warning(
                "\nInterrupted. To resume, run the same command%s.",
                "" if sweep else f" with hydra.run.dir={folder}",
            )
            raise
        tracer = fitted.checkpoint.tracer
        results = evaluate(tracer, split.test)
        results.metrics |= fitted.history[fitted.best_epoch] | {
            "train/best_epoch": fitted.best_epoch + 1
        }
        tables = {"curves": results.curves}
        if skills := evaluate.practice_skills:
            gains, tables["practice"] = study_practice(tracer, split.train, skills, evaluate.seed)
            results.metrics |= gains
        history = pd.DataFrame(fitted.history).assign(epoch=lambda table: table.index + 1)
        write_table(folder / run_folder.HISTORY, [history[["epoch", *history.columns[:-1]]]])
        write_rows(folder, results)
        for table, frame in (parameters := tracer.tables()).items():
            write_table(folder / "parameters" / f"{table}.csv", [frame])
        finish_run(
            run_folder.Run(folder, settings, split.summary, results.metrics, tables),
            tracker,
            parameters,
        )
        if settings["logger"].get("log_model"):
            tracker.log_model(folder / run_folder.MODEL)
    (folder / run_folder.RESUME).unlink(missing_ok=True)
    logger.info("Checkpoint: %s", folder / run_folder.MODEL)
    return results.metrics
