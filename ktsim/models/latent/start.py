"""Where the fit starts: eases from a Rasch model, and the practice that each question follows."""

import numpy as np
import torch
from scipy import sparse
from scipy.special import ndtri

from ktsim.data.sequences import Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.difficulty import Difficulty
from ktsim.models.latent.departures import FINE
from ktsim.models.latent.units import distinct
from ktsim.models.latent.weights import Weights

LOGITS_PER_PROBIT = 1.9  # on the scale of a whole class
EASE_WIDENING = 2.5  # of the Rasch model's variance, as real eases have heavier tails
FIRST_LEARNING, FIRST_SUDDEN = 0.03, 0.6
PSEUDO_ANSWERS = 10


@torch.no_grad()
def set_eases(weights: Weights, train: Sequences, vocabulary: Vocabulary) -> None:
    bank, rasch = train.bank, Difficulty(vocabulary)
    rasch.fit(train)
    in_skill, in_question = _memberships(weights, train)
    pairs = distinct(train.owners.astype(np.int64) * len(bank) + train.items)
    met = sparse.csr_array((np.ones(len(pairs)), np.divmod(pairs, len(bank))[::-1]))
    met.resize(len(bank), len(train))
    shared_skills, shared_questions = (
        (np.diff((members @ met).indptr) > 1) & (np.arange(members.shape[0]) > 0)
        for members in (in_skill, in_question)
    )
    own, certainty = rasch.own.numpy().T
    variance = EASE_WIDENING * (own @ own + 0.25) / (certainty.sum() + 1) / LOGITS_PER_PROBIT**2
    attempts = in_skill @ np.bincount(train.items, minlength=len(bank))
    of_skill = weights.skills.parts(weights.skills.stored)
    for target, values in (
        (weights.ease, ndtri(vocabulary.correct_rate) / FINE),
        (of_skill["ease"][:, 0], rasch.skill_ease / LOGITS_PER_PROBIT / FINE),
        (weights.question_ease, own / LOGITS_PER_PROBIT / FINE),
        (weights.ease_doubt, variance * (1 - certainty * shared_questions)),
        (weights.has_ease, shared_questions),
        (weights.questions.is_shared, shared_questions[: weights.common + 1]),
        (weights.skills.is_shared, shared_skills),
        (weights.skill_attempts, np.maximum(attempts, 1)),
    ):
        target.copy_(torch.as_tensor(values))
    of_skill["loadings"].normal_(0, 0.1)  # traits that start alike would stay alike


@torch.no_grad()
def set_practice(weights: Weights, sample: Sequences, curves: np.ndarray, used: np.ndarray) -> None:
    """From the `used` curves before each answer. A mean is shrunk as much as its ease is."""
    in_skill, in_question = _memberships(weights, sample)
    counts, mean = np.bincount(sample.items, minlength=len(sample.bank)), curves.mean(0)
    excess = membership(sample.items[:, None], len(sample.bank)) @ (curves - mean)
    of_skill = in_skill @ excess / (in_skill @ counts + PSEUDO_ANSWERS)[:, None]
    of_skill *= weights.skills.is_shared.numpy()[:, None]
    rest = in_question @ (excess - counts[:, None] * (in_skill.T @ of_skill))
    certainty = 1 - (weights.ease_doubt / weights.ease_doubt[0]).numpy()
    weights.skill_curves.numpy()[:, used] = mean + of_skill
    weights.question_curves.numpy()[:, used] = (
        rest * (certainty / np.maximum(in_question @ counts, 1))[:, None]
    )
    # Where the log cannot tell, the user's word stands that prerequisites matter.
    kinds = weights.curves.kinds[used[used < weights.curves.of_skills]]
    first = used[np.flatnonzero(kinds == ("prepared" if "prepared" in kinds else "lasting"))]
    weights.learning[first] = FIRST_LEARNING / len(first) / FINE
    weights.learning[0] = FIRST_SUDDEN / FINE


def membership(
    groups: np.ndarray, size: int, weights: np.ndarray | float = 1.0
) -> sparse.csr_array:
    """[size, rows], from each row's groups [rows, most groups] and its weights in them."""
    rows = np.arange(len(groups)).repeat(groups.shape[1])
    values = np.broadcast_to(weights, groups.shape).astype(np.float32).ravel()
    return sparse.csr_array((values, (groups.ravel(), rows)), (size, len(groups)))


def _memberships(weights: Weights, data: Sequences) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Of the bank's items, in skills and in questions."""
    bank = data.bank
    return (
        membership(bank.skills, len(weights.skill_attempts), bank.skill_weights),
        membership(bank.question[:, None], len(weights.has_ease)),
    )
