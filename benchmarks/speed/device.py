"""Each torch model on a GPU against the CPU. With no GPU, the job says so and times nothing."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch

import ktsim
from benchmarks.common import best_of
from benchmarks.speed.jobs import Row, briefly_fitted, course_log, job, rate, times
from ktsim.tutoring import rules

MODELS = ("latent", "hybrid", "dkt", "dkt_plus", "sakt", "akt", "rkt", "dsakt")
SKILLS, STEPS = 20, 150
BLOCKS = 2  # of learners, so that each device gets the batch that suits it


def _listed(model: ktsim.Simulator, learners: int) -> pd.DataFrame:
    return model.simulate(learners, np.resize(model.questions, STEPS))


def _taught(model: ktsim.Simulator, learners: int) -> pd.DataFrame:
    return model.teach(rules.in_a_row(3), learners)


def _speed(work: Callable[..., pd.DataFrame], model: ktsim.Simulator) -> float:
    """Whole calls, which end with their table on the host, so that no work is left queued."""
    call = partial(work, model, BLOCKS * model.tracer.learners_per_block)
    return len(call()) / best_of(2, call)


@job
def gpu() -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield Row("simulate and teach on a GPU", "unmeasured: torch finds no CUDA device")
        return
    log = course_log(300, STEPS, SKILLS, 400)
    for name in MODELS:
        on_cpu = briefly_fitted(log, name)
        on_gpu = ktsim.Simulator(copy.deepcopy(on_cpu.checkpoint))
        on_gpu.tracer.move_to("cuda")
        for what, work in (("simulate", _listed), ("teach, three in a row", _taught)):
            ours, theirs = _speed(work, on_gpu), _speed(work, on_cpu)
            yield Row(
                f"{what}, {name}, {torch.cuda.get_device_name()}",
                rate(ours, 1),
                f"the CPU: {rate(theirs, 1)}",
                times(ours / theirs),
            )
