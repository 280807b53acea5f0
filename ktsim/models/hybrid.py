"""A small LSTM over running counts and question difficulty.

Counts and difficulty carry what a few dozen learners can teach. The network learns what is left, as
a correction to the question's log odds.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.arrays import CPU, Array, on_device
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, Fraction, Whole, checked
from ktsim.models import difficulty, tallies
from ktsim.models.base import Questions, State
from ktsim.models.compiled import Asked, kernel
from ktsim.models.counts import WINDOWS, Counts
from ktsim.models.difficulty import EASE, EXPECTED
from ktsim.models.layers import ItemVectors, initial_weight
from ktsim.models.network import Batch, Network
from ktsim.models.recurrent import LSTMCell
from ktsim.models.slots import QUESTION, SKILL, Scopes, Slots

# The features are the question's difficulty, the tallies, and whether the question is a drill.
# With a clock, counts in windows of time follow.
DRILLED = difficulty.FEATURES + (SKILL + 1) * tallies.FEATURES
FEATURES = DRILLED + 1


class _View(NamedTuple):
    """Learners before an answer, and what counting it will take."""

    features: Tensor
    asked: Any  # `Asked` for the kernels, `Scopes` on a device
    expected: Array
    heats: Array


class Hybrid(Network):
    hold: Tensor

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        embedding_size: Count,
        hidden_size: Count,
        common_question: Count,
        common_skill: Whole,
        clock: bool,
        drill_share: Fraction,
    ) -> None:
        super().__init__(vocabulary)
        self.drill_share = drill_share
        self.difficulty = difficulty.Difficulty(vocabulary)
        self.slots, self.tallies = Slots(vocabulary), tallies.Tallies()
        self.counts = Counts(WINDOWS, vocabulary.clock.pace) if clock and vocabulary.clock else None
        self.uses_clock = self.counts is not None
        features = FEATURES + (self.counts.width if self.counts else 0)
        self.vectors = ItemVectors(
            vocabulary, "joint", embedding_size, 0.1, common_question, common_skill
        )
        self.cell = LSTMCell(hidden_size)

        gates, fan_in = self.cell.input_size, hidden_size + embedding_size + features
        # Three parts: the cell's input, what the answer adds to or takes from it, and the head's.
        self.from_vector = initial_weight(fan_in, embedding_size, 2 * gates + hidden_size)
        self.vector_bias = initial_weight(fan_in, 2 * gates + hidden_size)
        self.features_to_cell = initial_weight(fan_in, features, gates)
        self.features_to_head = initial_weight(fan_in, features, hidden_size)
        self.hidden_to_head = initial_weight(fan_in, hidden_size, hidden_size)
        self.second = initial_weight(hidden_size, hidden_size, hidden_size)
        self.output = initial_weight(10 * hidden_size, hidden_size, 1)
        # Gates that write nothing and keep all. A drill is unlike anything in the data, and must
        # not spill over to other skills.
        hold = torch.tensor([-30.0, 30, 0, 0]).repeat_interleave(hidden_size)
        self.register_buffer("hold", hold, persistent=False)

    def prepare(self, train: Sequences) -> None:
        self.difficulty.fit(train)
        self.slots.make_room(train)
        if self.drill_share:
            self.tallies.find_drills(self.slots.layout, train, self.drill_share)

    def features(self, sequences: Sequences) -> np.ndarray:
        ease, layout = self.difficulty.describe(sequences.bank)[sequences.items], self.slots.layout
        if self.training:
            # Not for a question with a vector: from that and a held-out difficulty, the network
            # could work out the answers that were held out.
            rare = (sequences.bank.question >= len(self.vectors.trained))[sequences.items]
            ease[rare] = self.difficulty.held_out(sequences)[rare]
        tallied = self.tallies.of(layout, sequences, ease[:, EXPECTED].copy())
        return self._join(ease, tallied, self.counts.of(layout, sequences) if self.counts else None)

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        question, skill = self.vectors(bank)
        parts = torch.addmm(self.vector_bias, question + skill, self.from_vector)
        asked, answered, query = parts.split(self.cell.input_size, dim=1)
        scopes = Scopes.of(self.slots.layout, bank, self.device) if self.device != CPU else None
        return (scopes._asdict() if scopes else {}) | {
            "input": torch.stack([asked - answered, asked + answered], 1).flatten(0, 1),
            "query": query.contiguous(),
            "ease": on_device(self.difficulty.describe(bank), self.device),
        }

    def start(self, count: int, rng: np.random.Generator) -> State:
        room = self.slots.layout, count, self.device
        state = self.cell.start(count) | self.tallies.start(*room)
        return state | (self.counts.start(*room) if self.counts else {})

    def elapse(self, state: State, seconds: Tensor) -> None:
        if self.counts:
            self.counts.elapse(state, seconds)

    def logits(self, batch: Batch) -> Tensor:
        questions = self.ask(batch.bank, batch.items.ravel())
        features = batch.features.flatten(0, 1)
        inputs = self._inputs(questions, features, batch.answers.flatten())
        hidden = self.cell(inputs.unflatten(0, batch.items.shape)).flatten(0, 1)
        return self._read_out(hidden, questions, features).view_as(batch.answers)

    def predict(self, state: State, questions: Questions) -> Tensor:
        features = questions.once(self._look, state).features
        return self._read_out(state["hidden"], questions, features).sigmoid_()

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        features, asked, expected, heats = questions.once(self._look, state)
        if answers.is_cpu:
            at_hand = self.slots.layout, state, asked, answers.numpy()
            self.tallies.count(*at_hand, expected, heats)
            if self.counts:
                self.counts.count(*at_hand)
        else:
            is_drill = features[:, DRILLED] > 0
            self.tallies.count_on_device(state, asked, answers, expected, is_drill)
            if self.counts:
                self.counts.count_on_device(state, asked, answers)
        self.cell.step(state, self._inputs(questions, features, answers))

    def _look(self, state: State, questions: Questions) -> _View:
        if not questions.index.is_cpu:
            return self._look_on_device(state, questions)
        layout, asked = self.slots.layout, Asked.once(questions)
        ease = questions.table["ease"].numpy().take(questions.rows, axis=0)
        tallied = self.tallies.read(layout, state, asked)
        timed = self.counts.read(layout, state, asked) if self.counts else None
        features = torch.from_numpy(self._join(ease, tallied, timed))
        heats = tallied[:, QUESTION, tallies.HEAT].copy()
        return _View(features, asked, ease[:, EXPECTED].copy(), heats)

    def _look_on_device(self, state: State, questions: Questions) -> _View:
        scopes, ease = Scopes(*(questions[name] for name in Scopes._fields)), questions["ease"]
        tallied = self.tallies.read_on_device(state, scopes)
        heats = tallied[:, QUESTION, tallies.HEAT, None].double()
        parts = [ease, _scale_on_device(tallied), heats > self.tallies.drill_heat]
        if self.counts:
            parts.append(self.counts.read_on_device(state, scopes))
        return _View(torch.cat(parts, 1), scopes, ease[:, EXPECTED], heats)

    def _join(self, ease: np.ndarray, tallied: np.ndarray, timed: np.ndarray | None) -> np.ndarray:
        features = _scale(ease, tallied, self.tallies.drill_heat)
        return features if timed is None else np.hstack([features, timed])

    def _inputs(self, questions: Questions, features: Tensor, answers: Tensor) -> Tensor:
        inputs = questions.given("input", answers).addmm_(features, self.features_to_cell)
        return inputs.addcmul_(features[:, DRILLED:FEATURES], self.hold)

    def _read_out(self, hidden: Tensor, questions: Questions, features: Tensor) -> Tensor:
        layer = questions["query"].addmm_(features, self.features_to_head)
        layer = layer.addmm_(hidden, self.hidden_to_head).relu_()
        return torch.addmv(
            features[:, EASE], layer + layer.mm(self.second).relu_(), self.output[:, 0]
        )


_OF_SUMS, _OF_HEAT = 0.4, 0.125
_LOGS = _OF_SUMS * np.log1p(np.arange(4096, dtype=np.float32))  # counts past the last look like it


def _scale_on_device(tallied: Tensor) -> Tensor:
    """What `_scale` makes of the tallies."""
    counts, heat, rest, slowest = tallied.tensor_split([tallies.HEAT, tallies.HEAT + 1, -1], 2)
    logs = (counts.abs() + 0.5).floor().clamp(max=len(_LOGS) - 1).log1p().copysign(counts)
    return torch.cat([_OF_SUMS * logs, _OF_HEAT * heat, rest, _OF_SUMS * slowest], 2).flatten(1)


@kernel
def _scale(ease: np.ndarray, tallied: np.ndarray, drill_heat: float) -> np.ndarray:
    """The features, scaled to be of order 1."""
    features = np.empty((len(ease), FEATURES), np.float32)
    for row in range(len(ease)):
        for at in range(difficulty.FEATURES):
            features[row, at] = ease[row, at]
        for scope in range(SKILL + 1):
            for at in range(tallies.FEATURES):
                value = tallied[row, scope, at]
                if at < tallies.HEAT:
                    value = np.copysign(_LOGS[min(int(abs(value) + 0.5), len(_LOGS) - 1)], value)
                elif at == tallies.HEAT:
                    value *= _OF_HEAT
                elif at == tallies.FEATURES - 1:  # the sum that decays slowest
                    value *= _OF_SUMS
                features[row, difficulty.FEATURES + scope * tallies.FEATURES + at] = value
        features[row, DRILLED] = tallied[row, QUESTION, tallies.HEAT] > drill_heat
    return features
