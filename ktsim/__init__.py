"""Knowledge-tracing models as learner simulators.

log = ktsim.read_log("answers.csv")
model = ktsim.fit(log)
model.simulate(pretest, questions, samples=100)
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from ktsim.errors import KtsimError

if TYPE_CHECKING:
    from ktsim.api import fit, from_pybkt, load
    from ktsim.contract import check_model
    from ktsim.data.reading.log import read_log
    from ktsim.models.bayesian.pybkt import import_pybkt
    from ktsim.simulation.learners import Learners
    from ktsim.simulation.simulator import Simulator

__all__ = [
    "KtsimError",
    "Learners",
    "Simulator",
    "check_model",
    "fit",
    "from_pybkt",
    "import_pybkt",
    "load",
    "read_log",
]

# Imported on first use: reading a log should not wait for torch.
_HOMES = {
    "check_model": "ktsim.contract",
    "fit": "ktsim.api",
    "from_pybkt": "ktsim.api",
    "import_pybkt": "ktsim.models.bayesian.pybkt",
    "load": "ktsim.api",
    "read_log": "ktsim.data.reading.log",
    "Learners": "ktsim.simulation.learners",
    "Simulator": "ktsim.simulation.simulator",
}

gymnasium.register(
    "ktsim/Tutoring-v0",
    entry_point="ktsim.tutoring.environment:TutoringEnv",
    vector_entry_point="ktsim.tutoring.environment:TutoringVectorEnv",
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ktsim' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
