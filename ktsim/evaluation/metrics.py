"""Scores of predicted probabilities against real answers."""

import math

import numpy as np
import torch
from torch.nn import functional as F
from torchmetrics import functional as tm
from torchmetrics.functional import classification

from ktsim.data.sequences import Sequences

Metrics = dict[str, float]

CALIBRATION_BINS = 15
_LOWER_IS_BETTER = ("log_loss", "rmse", "mae", "calibration_error")


def lower_is_better(key: str) -> bool:
    return key.endswith(_LOWER_IS_BETTER)


def prefixed(prefix: str, metrics: Metrics) -> Metrics:
    return {f"{prefix}/{key}": value for key, value in metrics.items()}


def auc(p: np.ndarray, correct: np.ndarray) -> float:
    """Undefined, and so NaN, unless there are both right and wrong answers."""
    if correct.all() or not correct.any():
        return math.nan
    return float(classification.binary_auroc(*_tensors(p, correct), validate_args=False))


def score(p: np.ndarray, correct: np.ndarray) -> Metrics:
    predicted, real = _tensors(p, correct)
    if not predicted.isfinite().all():  # torchmetrics would pass them silently
        raise FloatingPointError("the model's predictions are not numbers")
    calibration = classification.binary_calibration_error(
        predicted, real, CALIBRATION_BINS, validate_args=False
    )
    return {
        "auc": auc(p, correct),
        "accuracy": float(classification.binary_accuracy(predicted, real, validate_args=False)),
        "log_loss": float(F.binary_cross_entropy(predicted.clamp(1e-7, 1 - 1e-7), real.double())),
        "rmse": float(tm.mean_squared_error(predicted, real, squared=False)),
        "mae": float(tm.mean_absolute_error(predicted, real)),
        "calibration_error": float(calibration),
        "n": len(real),
    }


def next_step_scores(p: np.ndarray, sequences: Sequences) -> Metrics:
    """Adds the mean, over the skills that have one, of the AUC within the skill."""
    rows = sequences.rows_by_skill()[1:]
    aucs = [auc(p[part], sequences.answers[part]) for part in rows]
    defined = [value for value in aucs if not math.isnan(value)]
    return score(p, sequences.answers) | {
        "skill_auc": float(np.mean(defined)) if defined else math.nan
    }


def _tensors(p: np.ndarray, correct: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    # Float32 sums drift over millions of rows.
    return torch.from_numpy(p.ravel().astype(np.float64)), torch.from_numpy(
        correct.ravel().astype(np.int64)
    )
