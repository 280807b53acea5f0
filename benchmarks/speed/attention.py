"""SAKT and AKT beside pyKT's, which keep the sizes and rates that pyKT's scripts default to."""

import importlib
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.common import prepare, timed
from benchmarks.speed import recipes
from benchmarks.speed.jobs import Row, job, rate, times, use_peers
from ktsim.data.sequences import Sequences, tile
from ktsim.evaluation.metrics import auc
from ktsim.simulation.simulator import Simulator

LENGTH = 200
PATIENCE = 3  # the peer gets this many times ktsim's time to reach its AUC
PEERS = {"sakt": (1e-3, 64), "akt": (1e-4, 16)}  # learning rate, and a batch that fits in memory


class Peer(nn.Module):
    """A pyKT model, giving log odds as the recipes do."""

    def __init__(self, name: str, questions: int, skills: int) -> None:
        super().__init__()
        # A bare package in its place, as pyKT's own imports all of its dozens of models.
        package = sys.modules.setdefault("pykt_models", ModuleType("pykt_models"))
        package.__path__ = [os.path.join(os.environ["KTSIM_PEERS"], "pykt", "models")]
        module, self.name = importlib.import_module(f"pykt_models.{name}"), name
        if name == "sakt":
            self.model = module.SAKT(questions + 1, LENGTH, 256, 8, 0.2, num_en=1)
        else:
            self.model = module.AKT(skills + 1, questions + 1, 256, 4, 0.2, d_ff=512)

    def forward(self, questions: Tensor, skills: Tensor, answers: Tensor) -> Tensor:
        answers = answers.clamp(min=0)
        if self.name == "akt":
            return self.model(skills, answers, questions)[0].logit(1e-6)
        return F.pad(
            self.model(questions[:, :-1], answers[:, :-1], questions[:, 1:]).logit(1e-6), (1, 0)
        )


@job
def attention() -> Iterator[Row]:
    from ktsim.training.fit import train

    if not use_peers():
        yield Row("pyKT", "skipped: KTSIM_PEERS is not set")
        return
    for name in PEERS:
        split, settings = prepare("statics", name)
        settings["trainer"]["max_epochs"], settings["closed_loop"]["budget"] = 3, 0
        seconds, fitted = timed(partial(train, split, settings))
        goal = fitted.history[-1]["val/next/auc"]
        peer = Peer(name, len(split.vocabulary.questions), len(split.vocabulary.skills))
        spent, reached = _train_peer(peer, split.train, split.validation, goal, PATIENCE * seconds)
        ratio = ("" if reached >= goal else "over ") + times(spent / seconds)
        yield Row(
            f"train {name} to a validation AUC of {goal:.3f}",
            f"{seconds:.1f} s",
            f"pyKT: {reached:.3f} after {spent:.0f} s",
            ratio,
        )

        model = Simulator(fitted.checkpoint)
        history = {
            "learner": np.arange(100).repeat(20),
            "question": np.resize(model.questions, 2000),
            "correct": 1,
        }
        seconds, responses = timed(
            partial(model.simulate, pd.DataFrame(history), model.questions[:40], 20)
        )
        peer_seconds, _ = timed(partial(recipes.replay, peer.eval(), 16))
        ratio = times(len(responses) / seconds / (16 * 40 / peer_seconds))
        yield Row(
            f"simulate {name}",
            rate(len(responses), seconds),
            f"pyKT, replaying: {rate(16 * 40, peer_seconds)}",
            ratio,
        )


def _train_peer(
    peer: Peer, train: Sequences, validation: Sequences, goal: float, limit: float
) -> tuple[float, float]:
    """Seconds of training, not of validating, and the AUC then."""
    learning_rate, size = PEERS[peer.name]
    optimiser, spent = torch.optim.Adam(peer.parameters(), learning_rate), 0.0
    training, checking = (
        recipes.padded(part.cut(*tile(part.starts, part.lengths, LENGTH)))
        for part in (train, validation)
    )
    while True:
        for rows in torch.randperm(len(training[0])).split(size):
            began, batch = time.perf_counter(), [column[rows] for column in training]
            real = batch[2] >= 0
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(
                peer.train()(*batch)[real], batch[2][real].float()
            ).backward()
            optimiser.step()
            if (spent := spent + time.perf_counter() - began) > limit:
                break
        with torch.no_grad():
            p = torch.cat(
                [
                    peer.eval()(*batch)
                    for batch in zip(*(c.split(size) for c in checking), strict=True)
                ]
            ).sigmoid()
        reached = auc(p[checking[2] >= 0].numpy(), checking[2][checking[2] >= 0].numpy())
        if reached >= goal or spent > limit:
            return spent, reached
