"""The belief about learners' hidden traits, on tensors: a Gaussian, and how it moves.

    belief  [traits + 2, traits, learners]  the covariance; the mean; the covariance with a grasp

Its traits are the general ones, with ability first, and then the own traits of the question at
hand. Every trait is standard normal in a new learner. An own trait stays in the belief while its
unit is asked again and again. Otherwise it is set aside, with only its slope on ability.

Learners come last, because arithmetic runs fastest along the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ktsim.models.latent import evidence
from ktsim.models.latent.elementary import as_share, decay
from ktsim.models.latent.evidence import Forecast

MEAN, LINK = -2, -1  # the last rows
TIMESCALES = 2  # of a unit's own traits
ASIDE = 3 * TIMESCALES  # a unit's memory has `evidence.set_aside` of each, and then its grasp


class Item(NamedTuple):
    """A question as it meets a learner. Nothing here depends on an answer, so it can be worked out
    for many steps at once, along a first axis."""

    ease: Tensor  # [learners] with what practice has added
    noise: Tensor  # [learners] a variance
    lift: Tensor  # [learners] of a grasp
    loadings: Tensor  # [traits, learners]
    kept: Tensor  # [traits, learners] the share of each trait in the belief that carries over
    kept_rows: Tensor  # [traits + 2, 1, learners]
    fresh: Tensor  # [traits, learners] the variance that is new
    recalled: Tensor  # [ASIDE + 1, units, learners] the share of a memory that is taken up
    shares: Tensor  # [units, learners] of the grasp
    at_first: Tensor  # [units, learners] what a new learner's chance of a grasp adds to that
    missed: Tensor  # [units, learners] the chance that this practice brings no grasp
    left_rows: Tensor  # [traits + 2, 1, learners] what it leaves of the belief's rows

    @classmethod
    def of(cls, table: dict[str, Tensor], time: Tensor, stays: Tensor, goes_on: Tensor) -> "Item":
        """`time` has passed since the last question, whose units are those that `stay`. A learner
        who does not go on is a new one."""
        gaps = table["gaps"]
        general = decay(table["rates"][:, None] * time.unsqueeze(-2)) * goes_on.unsqueeze(-2)
        own = decay(table["own_rates"][..., None] * gaps.unsqueeze(-2))
        grasp = decay(table["grasp_rate"] * gaps) * as_share(table["counts"])
        staying = own * stays.unsqueeze(-2)
        kept = torch.cat([general, staying.flatten(-3, -2)], -2)
        alone = table["grasp_shares"] == 1  # only then are the traits linked with a grasp
        kept_rows = _rows(kept, (grasp * stays * alone).sum(-2))
        left_rows = _rows(torch.ones_like(kept), (table["missed"] * alone).sum(-2))
        back = (own - staying).transpose(-3, -2)
        recalled = torch.cat([back, back, back.square(), grasp.unsqueeze(-3)], -3)
        return cls(
            **{name: table[name] for name in ("ease", "noise", "lift", "loadings", "missed")},
            kept=kept,
            kept_rows=kept_rows,
            fresh=1 - kept.square(),
            recalled=recalled,
            shares=table["grasp_shares"],
            at_first=table["at_first"] * (1 - grasp),
            left_rows=left_rows,
        )


def _rows(of_traits: Tensor, of_link: Tensor) -> Tensor:
    last = torch.stack([torch.ones_like(of_link), of_link], -2)
    return torch.cat([of_traits, last], -2).unsqueeze(-2)


class Outlook(NamedTuple):
    """Learners as they stand before their questions."""

    belief: Tensor
    grasps: Tensor  # [units, learners]
    covariances: Tensor  # [traits, learners] with the strength
    seen: Forecast


def prior(traits: int, device: torch.device) -> Tensor:
    return torch.eye(traits + 2, traits, device=device)


def look(belief: Tensor, memory: Tensor, item: Item) -> Outlook:
    """Time passes, and the question's own traits are taken up from memory."""
    traits, units = belief.shape[1], memory.shape[1]
    aside, grasps = (memory * item.recalled).split(ASIDE)
    aside = aside.view(3, TIMESCALES, units, -1).transpose(1, 2).flatten(1, 2)
    intercepts, slopes, explained = pad(aside, (0, 0, traits - units * TIMESCALES, 0)).unbind()
    belief = torch.addcmul(belief * item.kept, belief[:, :1], slopes)
    belief = torch.addcmul(belief * item.kept_rows, pad(slopes, (0, 0, 0, 2))[:, None], belief[0])
    belief.diagonal().add_((item.fresh - explained).T)
    belief[MEAN].add_(intercepts)

    covariances, rest = (belief * item.loadings).sum(1).split([traits, 2])
    mean, link = rest.unbind()
    variance = (covariances * item.loadings).sum(0) + item.noise
    grasps = grasps[0] + item.at_first
    grasped = (grasps * item.shares).sum(0)
    seen = evidence.forecast(mean + item.ease, variance, link, grasped, item.lift)
    return Outlook(belief, grasps, covariances, seen)


def update(before: Outlook, item: Item, offset: Tensor) -> tuple[Tensor, Tensor]:
    """The belief after an answer, and the memory of the question's units."""
    belief, grasps, covariances, seen = before
    learnt, link = evidence.lesson(seen, offset), belief[LINK]
    lean, gain = link / seen.spread, covariances - link * seen.tilt
    by_lean, by_gain = evidence.steps(learnt, lean, gain)
    by_lean = torch.cat([by_lean, torch.stack([learnt.moved, learnt.widened])])
    by_gain = torch.cat([by_gain, torch.stack([learnt.pull, learnt.tie])])
    belief = torch.addcmul(torch.addcmul(belief, by_lean[:, None], lean), by_gain[:, None], gain)
    belief = belief * item.left_rows

    own = len(grasps) * TIMESCALES
    moments = torch.stack([belief[MEAN], belief.diagonal().T, belief[0]])
    aside = evidence.set_aside(*moments[:, -own:].unbind(), *moments[:2, 0].unbind())
    memory = torch.stack(aside).unflatten(1, (-1, TIMESCALES)).transpose(1, 2).flatten(0, 1)
    grasps = evidence.grasp_after(grasps, item.shares, learnt.shift, item.missed)
    return belief, torch.cat([memory, grasps[None]])


def resized(belief: Tensor, traits: int) -> Tensor:
    """Without its last traits, or with room for more."""
    more = traits - belief.shape[1]
    covariance, rest = pad(belief, (0, 0, 0, more)).split([belief.shape[1], 2])
    return torch.cat([pad(covariance, (0, 0, 0, 0, 0, more)), rest])
