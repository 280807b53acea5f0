"""W&B's own client, offline or against a server on the loopback address."""

import json
import logging
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from ktsim.config import training_defaults
from ktsim.training import tracking
from tests.commands.test_train import wandb_records
from tests.helpers import QUICK, ROOT

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture(autouse=True)
def _fresh_client(monkeypatch, tmp_path):
    """W&B reads its variables once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    forget()
    yield
    forget()


def forget():
    wandb.teardown()
    tracking._service_folder.cache_clear()


def track(folder, sweep=None, **options):
    settings = training_defaults()
    settings["logger"] |= options
    Path(folder).mkdir(exist_ok=True)
    return tracking.tracking(settings, {"inputs": {}}, Path(folder).resolve(), "name", sweep)


def recorded(folder, kind):
    forget()  # W&B 0.28 may still be writing
    paths = sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))
    parts = [[getattr(r, kind) for r in wandb_records(path) if r.HasField(kind)] for path in paths]
    return [records[0] for records in parts if records]


def test_wandbs_variables_are_honoured_and_a_resumed_run_is_the_same_run(monkeypatch):
    with monkeypatch.context() as shell:
        variables = {"PROJECT": "p", "NAME": "n", "RUN_GROUP": "g", "ENTITY": "e", "RUN_ID": "i"}
        for key, value in (variables | {"TAGS": "a,b"}).items():
            shell.setenv(f"WANDB_{key}", value)
        with pytest.raises(KeyboardInterrupt), track("run"):
            raise KeyboardInterrupt
        with track("job", "sweep", project="own"):
            pass
        forget()
    # W&B 0.28 would give a start within the same second the same folder.
    next(Path("run/wandb").glob("offline-run-*")).rename("run/wandb/offline-run-0")
    with track("run"):
        pass
    first, second = recorded("run", "run")
    for run in (first, second):
        assert [run.project, run.display_name, run.run_group, run.entity, run.run_id] == [*"pngei"]
    assert list(first.tags) == ["a", "b"]
    if "resume" in second.DESCRIPTOR.fields_by_name:  # W&B 0.28 has only the id to go by
        assert second.resume
    [job] = recorded("job", "run")
    assert job.project == "own" and job.run_id != "i"


def test_the_shipped_sweep_runs_as_the_agent_spells_it(command, monkeypatch):
    sweep = yaml.safe_load((ROOT / "conf/wandb_sweep.yaml").read_text())
    chosen = {
        k: {"value": v.get("value") or v["values"][0]} for k, v in sweep["parameters"].items()
    }
    spellings = create_sweep_command_args({"args": chosen})
    assert sweep["command"][:2] == ["${env}", "${program}"] and sweep["program"] == "ktsim-train"
    words = [w for word in sweep["command"][2:] for w in spellings.get(word[2:-1], [word])]
    monkeypatch.setenv("WANDB_SWEEP_ID", "s")
    monkeypatch.setenv("WANDB_RUN_ID", "r")
    quick = [*QUICK[:2], "task=next_step", "evaluation.practice_skills=0"]
    command("train", *words, *quick, "--split.fold=1", "logger.log_model=true")
    [run], [artifact] = recorded("runs/s/r", "run"), recorded("runs/s/r", "artifact")
    assert (run.run_id, run.sweep_id, run.display_name) == ("r", "s", "bkt_f-demo-seed0-fold1")
    assert sweep["metric"]["name"] in json.loads(Path("runs/s/r/metrics.json").read_text())
    assert [entry.local_path for entry in artifact.manifest.contents] == ["runs/s/r/model.ckpt"]
    assert not list(Path(os.environ["WANDB_DATA_DIR"]).glob("**/staging/*"))


def test_an_artifact_from_the_home_folder_does_not_name_it(tmp_path_factory):
    home = tmp_path_factory.mktemp("secret")
    (home / "model.ckpt").write_text("weights")
    with track(home) as tracker:
        tracker.log_model(home / "model.ckpt")
    [artifact] = recorded(home, "artifact")
    assert "secret" not in str(artifact)
    assert Path(artifact.manifest.contents[0].local_path).read_text() == "weights"


class GoesSilent(BaseHTTPRequestHandler):
    """Takes a run in, and from then on drops every other request."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.heard.append(body)
        data = {}
        if b"upsertBucket" in body:
            project = {"id": "p", "name": "ktsim", "entity": {"id": "e", "name": "me"}}
            bucket = {"id": "b", "name": json.loads(body)["variables"]["name"], "project": project}
            data = {"upsertBucket": {"bucket": bucket}}
        if data or b"upsertBucket" not in b"".join(self.server.heard):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())


def test_an_absent_server_does_not_stall_the_start(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setitem(tracking.TIMEOUTS, "init_timeout", 0.5)
        with track("run") as tracker:
            assert tracker.run.offline


def test_a_lost_network_does_not_stall_the_end_and_no_path_was_sent(monkeypatch, caplog):
    with ThreadingHTTPServer(("127.0.0.1", 0), GoesSilent) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_PROGRAM", "/home/secret/train.py")
        monkeypatch.setitem(tracking.TIMEOUTS, "finish_timeout", 0.3)
        with caplog.at_level(logging.WARNING), track("run") as tracker:
            assert not tracker.run.offline
            tracker.log({"epoch": 1})
        server.shutdown()
    assert "To send it: wandb sync run/wandb/run-" in caplog.text
    assert server.heard and b"secret" not in b"".join(server.heard)
