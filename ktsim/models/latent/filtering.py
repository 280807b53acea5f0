"""Whole histories through the filter: in chunks with a gradient, or straight through the kernel."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ktsim.data.sequences import Sequences, shards
from ktsim.models.base import CPU, Questions, on_device
from ktsim.models.compiled import forcing
from ktsim.models.latent import belief, evidence
from ktsim.models.latent.belief import ASIDE, MEAN, TIMESCALES, Item
from ktsim.models.latent.evidence import Forecast
from ktsim.models.latent.history import History
from ktsim.models.latent.kernels import TALLIES
from ktsim.models.latent.lanes import Carry, Chunk, Lanes
from ktsim.models.latent.stepping import Stepping, learners_last
from ktsim.models.network import Batch
from ktsim.threads import in_threads

EVALUATION_STEPS = 32
# `forward` gives each unit of a shard a slot in each of its learners, so that none is forgotten.
SHARD_ANSWERS, SHARD_SLOTS = 50_000, 1 << 20


class Filtering(Stepping):
    def forward(self, sequences: Sequences) -> Tensor:
        if self.device != CPU:
            return super().forward(sequences)

        @torch.inference_mode()
        def trace(learners: slice) -> np.ndarray:
            part = sequences.select(learners)
            sized = self._with_units(self.units.exactly_for(part))
            state = sized.start(len(part), np.random.default_rng(0))
            questions = sized.ask(part.bank, part.items)
            return sized.answer(state, questions, forcing(part.answers), part)[0]

        most = SHARD_SLOTS // min(self.units.count, SHARD_ANSWERS)
        parts = in_threads(trace, shards(sequences.lengths, SHARD_ANSWERS, most))
        return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts]))

    def batches(
        self,
        sequences: Sequences,
        size: int,
        chunk: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> Iterator[Chunk]:
        if len(sequences.items):
            lanes = Lanes(sequences, self._history(sequences), size, chunk or EVALUATION_STEPS)
            yield from lanes.chunks(self._carry_into(lanes))

    @torch.no_grad()
    def _carry_into(self, lanes: Lanes) -> Carry:
        """The kernel takes each lane's first learner through their answers before it."""
        data, traits = lanes.sequences, self.traits + TIMESCALES * len(lanes.cells)
        beliefs = belief.prior(traits, CPU)[..., None].repeat(1, 1, len(lanes.starts))
        memory = torch.zeros(TALLIES, lanes.cells.max() + 1)
        if len(inside := np.flatnonzero(data.steps[lanes.starts])):
            host = self if self.device == CPU else copy.deepcopy(self).cpu()
            host = host._with_units(self.units.exactly_for(data))
            asked, learner = host.ask(data.bank, data.items), -1
            for lane, begin in zip(inside, lanes.starts[inside], strict=True):
                if learner != data.owners[begin]:
                    learner, state = data.owners[begin], host.start(1, np.random.default_rng(0))
                    done = data.starts[learner]
                before = data.cut(np.array([done]), begin - done)
                questions = Questions(asked.bank, asked.table, asked.rows[done:begin], CPU)
                host.answer(state, questions, forcing(before.answers), before)
                done, end = begin, min(begin + lanes.length, data.offsets[learner + 1])
                units = asked.table["units"][asked.rows[begin:end]].T
                held = state["memory"][0, units, :TALLIES]
                memory[:, lanes.cells[:, begin:end]] = held.movedim(-1, 0)
                beliefs[..., lane] = belief.resized(state["belief"].movedim(0, -1), traits)[..., 0]
        return Carry(beliefs.to(self.device), memory.to(self.device))

    def logits(self, batch: Batch) -> Tensor:
        table, seen = self._filter(batch)
        return evidence.chance(seen, table["guess"], table["span"]).logit()

    def loss(self, batch: Batch) -> Tensor:
        table, seen = self._filter(batch)
        logits = evidence.chance(seen, table["guess"], table["span"]).logit()
        # An ease's prior is on the scale of z. On any other, rescaling the traits would dodge it.
        priors = (table["prior"] + table["ease_prior"] * 2 * seen.sharpness.square()) * batch.real
        prior = priors.sum() + batch.size * self.weights.pooled_prior()
        return batch.log_loss(logits) + prior

    def _filter(self, chunk: Batch) -> tuple[dict[str, Tensor], Forecast]:
        """Both are [steps, ..., lanes]. Only what depends on the answers is left to the loop."""
        assert isinstance(chunk, Chunk)
        flat = self._look_up(chunk)
        learning = self._used(self.weights.pooled_learning())[:, None]
        flat |= self._practised(flat, chunk.practice, learning, learning[0])
        table = {
            name: values.unflatten(-1, chunk.items.shape).movedim(-2, 0).contiguous()
            for name, values in flat.items()
            if name not in ("usual", "gain", "speeds", "grasp_speeds", "shares")
        }
        drift = self.weights.drift(len(flat["shares"]), self.units)
        items = Item.of(table | drift, chunk.time, chunk.stays, chunk.goes_on)
        items = _with_earlier_practice(items, table["counts"] * chunk.is_first)
        offsets = evidence.offset(chunk.answers, table["guess"], table["span"])
        now, memory = chunk.carry.belief, chunk.carry.memory.index_select(1, chunk.cells)
        forecasts, means = [], []
        for item, slots, offset in zip(map(Item, *items), chunk.slots, offsets, strict=True):
            outlook = belief.look(now, memory.index_select(1, slots).view_as(item.recalled), item)
            now, aside = belief.update(outlook, item, offset)
            memory = memory.index_copy(1, slots, aside.flatten(1))
            forecasts.append(outlook.seen)
            means.append(outlook.belief.detach()[MEAN, : self.traits])
        chunk.carry.belief = now.detach()
        chunk.carry.memory.index_copy_(1, chunk.cells, memory.detach())
        table["means"] = torch.stack(means)
        return table, Forecast(*map(torch.stack, zip(*forecasts, strict=True)))

    def _look_up(self, chunk: Chunk) -> dict[str, Tensor]:
        """[..., steps * lanes]"""
        distinct, rows = np.unique(chunk.items, return_inverse=True)
        bank, index = chunk.bank[distinct], on_device(rows.ravel(), self.device)
        of_units = self.units.describe(bank, self.device)
        table = self.weights.describe(bank, self.units, of_units)
        table |= {name: of_units[name] for name in ("shares", "grasp_shares")}
        return {name: learners_last(rows.index_select(0, index)) for name, rows in table.items()}

    def _history(self, sequences: Sequences) -> History:
        return History.of(sequences, self.units, self.curves, self.pace)


def _with_earlier_practice(items: Item, counts: Tensor) -> Item:
    """The same values, but with a gradient for the grasps that practice before the chunk brought.
    The curves feel all of that practice, so without it they would crowd out sudden learning."""
    rates = -items.missed.log()
    aside, kept = items.recalled.split(ASIDE, -3)
    more = (rates - rates.detach()) * counts * kept[:, 0].detach()
    recalled = torch.cat([aside, kept - more[:, None]], -3)
    return items._replace(recalled=recalled, at_first=items.at_first + more)
