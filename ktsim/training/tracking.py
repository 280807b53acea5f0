"""Weights & Biases: online for a user who is logged in, else offline. Never a prompt or a crash.

It gets settings, scores and curves. It gets no learner's id or answers, no console output, and
nothing about the machine or its files.
"""

import functools
import inspect
import json
import logging
import math
import os
import re
import secrets
import shlex
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from ktsim.config import Settings
from ktsim.files import write_json
from ktsim.inputs import without_paths
from ktsim.run_folder import WANDB_RUN

logger = logging.getLogger(__name__)

TIMEOUTS: dict[str, Any] = {"init_timeout": 20, "finish_timeout": 60}  # seconds
TABLE_ROWS = 10_000
PRIVATE_CHARTS = ("mastery",)  # one learner's answers can be read off it
# By default W&B records the host, the git remote, the program's path, the packages and the load.
DISCREET: dict[str, Any] = {
    "console": "off",
    "host": "",
    "program": "ktsim",
    "docker": "",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class Tracker:
    """Does nothing where there is no run, and gives up on a run that fails."""

    def __init__(self, run: Any = None) -> None:
        self.run = run

    def log(self, values: dict[str, Any]) -> None:
        with self._guard():
            if self.run:
                self.run.log(values)

    def publish(self, metrics: dict[str, float], tables: dict[str, pd.DataFrame]) -> None:
        if not self.run:
            return
        import wandb

        def table(key: str, frame: pd.DataFrame) -> Any:
            rows = frame.head(TABLE_ROWS).to_numpy(object).tolist()
            made = wandb.Table(columns=list(frame), data=rows)
            # Kept among the run's files. Else it becomes an artifact, which is staged in the home
            # folder, and recorded under that path.
            made.bind_to_run(self.run, key, "summary")
            return made

        with self._guard():
            logged = {
                f"tables/{name}": table(f"tables/{name}", frame)
                for name, frame in tables.items()
                if name != "curves"
            }
            for chart, points in tables["curves"].groupby("chart") if "curves" in tables else ():
                if chart not in PRIVATE_CHARTS:
                    key = f"curves/{chart}"
                    logged[key] = wandb.plot.line(
                        table(key, points), "x", "y", stroke="series", title=str(chart)
                    )
            defined = {key: value for key, value in metrics.items() if not math.isnan(value)}
            # Validation scores are in the history by epoch; the summary takes the best epoch's.
            self.run.log(
                logged
                | {key: value for key, value in defined.items() if not key.startswith("val/")}
            )
            self.run.summary.update(defined)

    def log_model(self, checkpoint: Path) -> None:
        if not self.run:
            return
        import wandb

        with self._guard(), chdir(_service_folder()):
            name = re.sub(r"[^\w.-]", "-", f"model-{self.run.id}", flags=re.ASCII)
            path = _discreet_path(checkpoint, name)
            artifact = wandb.Artifact(name, "model")
            # By default it is copied to the home folder, and that path is uploaded.
            artifact.add_file(str(path), policy="immutable", skip_cache=True)
            self.run.log_artifact(artifact)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning("W&B failed (%s). The run goes on without it.", error)
            self.run = None


def run_name(settings: Settings, subject: str, job: str) -> str:
    fold = settings["split"]["fold"]
    return f"{subject}-{settings['dataset']['name']}-{job}" + (
        "" if fold is None else f"-fold{fold}"
    )


@contextmanager
def tracking(
    settings: Settings, data: dict[str, Any], folder: Path, name: str, sweep: str | None
) -> Iterator[Tracker]:
    """`data` is the run's summary, with the hashes of its input files."""
    options, run = settings["logger"], None
    if options["name"] == "wandb":
        config = without_paths({k: v for k, v in settings.items() if k != "logger"}, data["inputs"])
        run = _start(options, config, folder, name, sweep)
    failed = True
    try:
        yield Tracker(run)
        failed = False
    finally:
        if run:
            with Tracker(run)._guard():
                _finish(run, folder, failed)


def _start(options: Settings, config: Settings, folder: Path, name: str, sweep: str | None) -> Any:
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    _service_folder()
    patience = {key: s for key, s in TIMEOUTS.items() if f"WANDB_{key.upper()}" not in os.environ}
    for mode in _modes(wandb):
        try:
            users = wandb.setup().settings  # from the WANDB_ variables, and from `wandb init`
            saved = _saved_identity(folder)
            identity: dict[str, Any] = saved or {
                # With the user's id, all the jobs of a sweep would be one run.
                "id": (not sweep and users.run_id) or secrets.token_hex(4),
                "project": options["project"] or users.project or "ktsim",
                "entity": options["entity"],
                "name": users.run_name or name,
                "group": options["group"] or users.run_group or sweep,
            }
            run = wandb.init(
                **identity,
                # An offline part may be uploaded after the part that follows it.
                resume="allow" if saved or mode != "online" else users.resume,
                dir=folder,
                config=config,
                mode=mode,
                settings=wandb.Settings(finish_timeout_raises=True, **patience, **DISCREET),
            )
        except Exception as error:
            logger.warning("W&B could not start %s: %s", mode, str(error).partition("\n")[0])
        else:
            write_json(folder / WANDB_RUN, {key: getattr(run, key) or None for key in identity})
            return run
    return None


def _saved_identity(folder: Path) -> dict[str, Any] | None:
    """Which W&B run this folder's run was, before it was interrupted."""
    path = folder / WANDB_RUN
    return json.loads(path.read_bytes()) if path.exists() else None


def _finish(run: Any, folder: Path, failed: bool) -> None:
    offline, own = run.offline, Path(run.dir).parent
    try:
        run.finish(exit_code=int(failed))  # or the next job of a sweep would join this run
    except TimeoutError:
        logger.warning(
            "W&B did not take all of this run in time. To send it: %s --no-skip-online", _sync(own)
        )
    if offline:
        logger.info(
            "W&B is offline. To upload this run: wandb login, then %s", _sync(folder / "wandb")
        )


def _discreet_path(file: Path, name: str) -> Path:
    """W&B uploads the path of an artifact's file, so that must not lead through a home folder."""
    here, file = Path.cwd(), file.resolve()
    if file.is_relative_to(here) and here not in Path.home().resolve().parents:
        return file.relative_to(here)
    (copy := Path("wandb", name, file.name)).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(file, copy)


def _sync(path: Path) -> str:
    return f"wandb sync {shlex.quote(os.path.relpath(path, _service_folder()))}"


@functools.cache
def _service_folder() -> Path:
    """Where W&B's helper process was started, from which it follows relative paths."""
    return Path.cwd()


def _modes(wandb: Any) -> list[Any]:
    """The modes to try, in turn."""
    try:
        chosen = wandb.setup().settings.mode
        if chosen != "online":
            return [chosen]
        return ["online", "offline"] if _may_go_online(wandb) else ["offline"]
    except Exception:
        return ["offline"]


def _may_go_online(wandb: Any) -> bool:
    if "prompt" in inspect.signature(wandb.login).parameters:
        return bool(wandb.login(prompt=False, verify=False))
    # W&B 0.28 would prompt for a key, and wait for an absent server past its own timeout.
    if has_key := bool(wandb.api.api_key):
        server = urllib.request.Request(wandb.setup().settings.base_url, method="HEAD")
        with suppress(urllib.error.HTTPError):  # any answer will do
            urllib.request.urlopen(server, timeout=TIMEOUTS["init_timeout"]).close()
    return has_key
