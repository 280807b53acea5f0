"""The `trainer` settings: on which device a fit runs, and in how many processes."""

import os

import torch

from ktsim import slurm
from ktsim.config import Settings
from ktsim.errors import KtsimError

# Set by Lightning, srun and jsrun. torchrun's RANK overrules them, as it may run under srun.
_RANKS = ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")


def check_trainer(trainer: Settings) -> None:
    for name in ("max_epochs", "num_nodes"):
        if not isinstance(count := trainer.get(name, 1), int) or count < 1:
            raise KtsimError(f"Bad setting trainer.{name}={count}: give 1 or more.")
    if str(precision := trainer.get("precision") or 32) not in ("32", "32-true"):
        raise KtsimError(
            f"Bad setting trainer.precision={precision}: the models' states and kernels are in 32 "
            "bits. Leave it out."
        )
    if is_started_by_srun(trainer):
        _require_a_task_each(trainer["devices"], trainer.get("num_nodes", 1))


def accelerator(trainer: Settings) -> str:
    """`auto` is the CPU, where the models are tested and timed. Several processes are asked for in
    order to use several GPUs, so there it is CUDA, if any. It is never Apple's MPS."""
    if trainer["accelerator"] != "auto":
        return str(trainer["accelerator"])
    return "cuda" if is_parallel(trainer) and torch.cuda.is_available() else "cpu"


def is_parallel(trainer: Settings) -> bool:
    devices = trainer["devices"]
    is_one = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
    return not is_one or trainer.get("num_nodes", 1) != 1 or trainer.get("strategy") == "ddp"


def is_started_by_srun(trainer: Settings) -> bool:
    """Whether the processes of this fit are Slurm's tasks. If not, the first starts the others."""
    return is_parallel(trainer) and slurm.copies() > 1 and "RANK" not in os.environ


def is_first_process(trainer: Settings) -> bool:
    """It alone writes. A fit in one process is its own first, whatever task it runs as."""
    ranks = ["RANK"] if "RANK" in os.environ else _RANKS
    return not (is_parallel(trainer) and any(int(os.environ.get(name, 0)) for name in ranks))


def _require_a_task_each(devices: object, nodes: int) -> None:
    if not isinstance(devices, int | list) or devices == -1:
        raise KtsimError(f"Under srun, give trainer.devices as a number, not {devices!r}.")
    each, tasks = devices if isinstance(devices, int) else len(devices), slurm.copies()
    if nodes == 1:
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks))  # Lightning insists on it
    given = tasks, os.environ.get("SLURM_NTASKS_PER_NODE"), os.environ.get("SLURM_NNODES", "1")
    if given != (each * nodes, str(each), str(nodes)):
        raise KtsimError(
            f"srun has started {tasks} tasks, and the trainer wants {each} on each of {nodes} "
            f"node(s). Give Slurm --nodes={nodes} --ntasks-per-node={each}, or change "
            "trainer.num_nodes and trainer.devices."
        )
