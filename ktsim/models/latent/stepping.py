"""One answer at a time: the filter of belief.py and the curves of practice.py, on a state."""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.arrays import lazy_zeros
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, checked
from ktsim.models.base import Questions, State, on_device
from ktsim.models.compiled import Asked, HasKernel, forcing
from ktsim.models.latent import belief, evidence, kernels, packing
from ktsim.models.latent.belief import ASIDE, MEAN, TIMESCALES, Item, Outlook
from ktsim.models.latent.doubt import WORLDS, Doubt
from ktsim.models.latent.elementary import decay
from ktsim.models.latent.kernels import TALLIES
from ktsim.models.latent.practice import COUNT, Curves, Practice, readiness
from ktsim.models.latent.units import Units
from ktsim.models.latent.weights import Weights
from ktsim.models.network import Network

SAME_FOR_ALL = ("rates", "own_rates", "at_first", "grasp_rate", "learning", "sudden", "skill_gains")
NO_ANSWERS = np.empty(0, np.float32)


class Described(dict[str, Tensor]):
    @cached_property
    def arrays(self) -> packing.Table:
        return packing.Table(*(self[name].numpy() for name in packing.Table._fields))


class View(NamedTuple):
    """Learners as they stand before their questions."""

    table: dict[str, Tensor]
    item: Item
    outlook: Outlook
    so_far: Practice


class Stepping(Network, HasKernel):
    """The model's parts, and its state machine. With no clock, time is counted in answers."""

    worlds = WORLDS

    @checked
    def __init__(self, vocabulary: InstanceOf[Vocabulary], traits: Count) -> None:
        super().__init__(vocabulary)
        self.traits, self.uses_clock = traits, vocabulary.clock is not None
        self.pace = vocabulary.clock.pace if vocabulary.clock else 1.0
        self.units, self.curves = Units(vocabulary), Curves(self.uses_clock)
        self.weights = Weights(vocabulary, self.curves, traits, self.pace)
        self.doubt = Doubt(len(vocabulary.skills), len(self.curves.kinds))

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        """The few entries that do not depend on the item are worked out here too."""
        table = self.units.describe(bank, self.device)
        table |= self.weights.describe(bank, self.units, table)
        table |= self.weights.drift(table["units"].shape[1], self.units)
        table |= self.doubt.describe(bank, self.weights.pooled_learning())
        table["learning"] = self._used(table["learning"])
        return Described({name: values.detach().contiguous() for name, values in table.items()})

    def sized_for(self, *stages: Sequences) -> Self:
        return self._with_units(self.units.sized_for(*stages))

    def get_extra_state(self) -> Tensor:
        return self.units.saved()

    def set_extra_state(self, state: Tensor) -> None:
        self.units.restore(state)

    @torch.no_grad()
    def start(self, count: int, rng: np.random.Generator) -> State:
        zeros, staying = self._anchor.new_zeros, self.units.staying
        memory = count, self.units.slots, TALLIES + len(self.curves.rates)
        prior = belief.prior(self.traits + staying * TIMESCALES, self.device)
        return {
            "belief": prior.repeat(count, 1, 1),
            "memory": lazy_zeros(memory, "float32", self.device),
            "at_hand": zeros(count, staying, dtype=torch.int64),  # the units in the belief
            "now": zeros(count, dtype=torch.float64) + 1,  # so that an empty slot is the stalest
            "asked_at": zeros(count, dtype=torch.float64) + 1,  # the time that the belief is of
            "answered": zeros(count),
            "world": zeros(count, dtype=torch.int64),  # from 1; 0 is the best estimate
        } | self.units.start(count, self.device)

    def assume(self, state: State, worlds: Tensor) -> None:
        state["world"].copy_(worlds + 1)

    def shift_ability(self, state: State, deviations: Tensor) -> None:
        state["belief"][:, MEAN, 0] += deviations
        intercept, slope, _ = state["memory"][..., :ASIDE].split(TIMESCALES, -1)
        intercept -= slope * deviations[:, None, None]  # own traits stay where they are

    def elapse(self, state: State, seconds: Tensor) -> None:
        state["now"] += seconds

    def answer(
        self,
        state: State,
        questions: Questions,
        cutoffs: np.ndarray,
        lists: Sequences | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        asked, units = Asked.in_lists(questions, lists), self.units
        assert isinstance(questions.table, Described)
        return kernels.answer(
            packing.Learners(*(state[name].numpy() for name in packing.Learners._fields)),
            questions.table.arrays,
            packing.layout_of(self.uses_clock, units.has_graph, units.has_questions, self.pace),
            asked.items.astype(np.int32, copy=False),
            asked.waits * np.float32(self.uses_clock),
            asked.offsets,
            cutoffs,
        )

    def predict(self, state: State, questions: Questions) -> Tensor:
        if state["now"].is_cpu:
            return torch.from_numpy(self.answer(state, questions, NO_ANSWERS)[0])
        return self.predict_on_tensors(state, questions)

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        if answers.is_cpu:
            self.answer(state, questions, forcing(answers.numpy()))
        else:
            self.observe_on_tensors(state, questions, answers)

    def predict_on_tensors(self, state: State, questions: Questions) -> Tensor:
        table, _, outlook, _ = questions.once(self._look, state)
        return evidence.chance(outlook.seen, table["guess"], table["span"])

    def observe_on_tensors(self, state: State, questions: Questions, answers: Tensor) -> None:
        table, item, outlook, so_far = questions.once(self._look, state)
        units, offset = table["units"], evidence.offset(answers, table["guess"], table["span"])
        after, aside = belief.update(outlook, item, offset)
        state["belief"].copy_(belief.resized(after, state["belief"].shape[2]).movedim(-1, 0))

        tallies = so_far.tallies + self.curves.added(so_far, table)
        memory, slots = torch.cat([aside, tallies]) * (units > 0), self.units.claim(state, units)
        state["memory"].flatten(0, 1).index_copy_(0, slots.flatten(), memory.flatten(1).T)
        state["last"].put_(slots, state["now"].expand_as(slots))
        state["at_hand"].copy_(units[: self.units.staying].T)
        state["asked_at"].copy_(state["now"])
        state["now"] += self.pace
        state["answered"] += 1

    def _look(self, state: State, questions: Questions) -> View:
        table = {
            name: values if name in SAME_FOR_ALL else learners_last(questions[name])
            for name, values in questions.table.items()
        }
        units, memory = table["units"], state["memory"].flatten(0, 1)
        slots = self.units.find(state, units)
        gaps = (state["now"] - state["last"].take(slots)).float()
        held = learners_last(memory.index_select(0, slots.flatten())).unflatten(1, slots.shape)
        counts = memory[:, TALLIES + COUNT].take(self.units.find(state, table["before"]))
        head_start = (table["before_shares"] * readiness(counts)).sum(0)
        tallies = held[TALLIES:] * self.curves.kept(gaps)
        so_far = Practice(tallies, gaps, state["answered"], head_start)
        doubt = table["skill_gains"][table["doubt_row"], state["world"]]
        learning, sudden = table["learning"][state["world"]].T, table["sudden"][state["world"]]
        table |= self._practised(table, so_far, learning * doubt, sudden * doubt)

        at_hand = torch.zeros_like(units)
        at_hand[: self.units.staying] = state["at_hand"].T
        time = (state["now"] - state["asked_at"]).float()
        stays = (units == at_hand) & (units > 0)
        item = Item.of(table, time, stays, goes_on=torch.ones_like(time))
        before = belief.resized(learners_last(state["belief"]), len(item.loadings))
        return View(table, item, belief.look(before, held[:TALLIES], item), so_far)

    def _practised(
        self, table: dict[str, Tensor], so_far: Practice, learning: Tensor, sudden: Tensor
    ) -> dict[str, Tensor]:
        """What practice has added to the ease, and the chance that this one brings no grasp."""
        curves = self.curves.read(so_far, table["speeds"], table["shares"], self.units)
        weights = table["gain"] * learning
        learnt = (curves[1:] * weights[1:]).sum(0) - (table["usual"] * weights).sum(0)
        return {
            "ease": table["ease"] + learnt,
            "missed": decay(table["grasp_speeds"] * table["gain"][0] * sudden),
            "counts": so_far.tallies[COUNT],
            "gaps": so_far.gaps,
        }

    def _used(self, weights: Tensor) -> Tensor:
        return weights[..., on_device(self.curves.used(self.units), self.device)]

    def _with_units(self, units: Units) -> Self:
        twin = copy.copy(self)
        twin.units = units
        vars(twin).pop("bytes_per_learner", None)
        return twin


def learners_last(values: Tensor) -> Tensor:
    flat = values.reshape(len(values), values.shape[1:].numel())  # two axes transpose fastest
    return flat.T.contiguous().view(*values.shape[1:], len(values))
