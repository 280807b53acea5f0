"""The default model: a small LSTM over running counts and question difficulty.

Counts and difficulty carry what a few dozen learners can teach. The network learns what is left, as
a correction to the question's log odds.
"""

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, Fraction, checked
from ktsim.models import counts, difficulty
from ktsim.models.base import Questions, State, on_device
from ktsim.models.compiled import NO_ANSWERS, Asked, kernel
from ktsim.models.difficulty import EASE, EXPECTED
from ktsim.models.layers import MOST_QUESTION_VECTORS, ItemVectors, initial_weight
from ktsim.models.network import Batch, Network
from ktsim.models.recurrent import LSTMCell

# The features are the question's difficulty, the tallies, and whether the question is a drill.
DRILLED = difficulty.FEATURES + (counts.SKILL + 1) * counts.FEATURES
FEATURES = DRILLED + 1


class Hybrid(Network):
    hold: Tensor

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        embedding_size: Count,
        hidden_size: Count,
        common_question: Count,
        drill_share: Fraction,
    ) -> None:
        super().__init__(vocabulary)
        self.drill_share = drill_share
        self.common = min(
            int((vocabulary.attempts >= common_question).sum()), MOST_QUESTION_VECTORS
        )
        self.difficulty = difficulty.Difficulty(vocabulary)
        self.tallies = counts.Tallies(len(vocabulary.skills), pooled=True)
        self.vectors = ItemVectors(vocabulary, "joint", embedding_size, 0.1, self.common)
        self.cell = LSTMCell(hidden_size)

        gates, fan_in = self.cell.input_size, hidden_size + embedding_size + FEATURES
        # Three parts: the cell's input, what the answer adds to or takes from it, and the head's.
        self.from_vector = initial_weight(fan_in, embedding_size, 2 * gates + hidden_size)
        self.vector_bias = initial_weight(fan_in, 2 * gates + hidden_size)
        self.features_to_cell = initial_weight(fan_in, FEATURES, gates)
        self.features_to_head = initial_weight(fan_in, FEATURES, hidden_size)
        self.hidden_to_head = initial_weight(fan_in, hidden_size, hidden_size)
        self.second = initial_weight(hidden_size, hidden_size, hidden_size)
        self.output = initial_weight(10 * hidden_size, hidden_size, 1)
        # Gates that write nothing and keep all. A drill is unlike anything in the data, and must
        # not spill over to other skills.
        hold = torch.tensor([-30.0, 30, 0, 0]).repeat_interleave(hidden_size)
        self.register_buffer("hold", hold, persistent=False)

    def prepare(self, train: Sequences) -> None:
        self.difficulty.fit(train)
        self.tallies.make_room(train)
        if self.drill_share:
            self.tallies.find_drills(train, self.drill_share)

    def features(self, sequences: Sequences) -> np.ndarray:
        ease = self.difficulty.describe(sequences.bank)[sequences.items]
        if self.training:
            # Not for a question with a vector: from that and a held-out difficulty, the network
            # could work out the answers that were held out.
            rare = (sequences.bank.question > self.common)[sequences.items]
            ease[rare] = self.difficulty.held_out(sequences)[rare]
        return _join(
            ease, self.tallies.of(sequences, ease[:, EXPECTED].copy()), self.tallies.drill_heat
        )

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        question, skill = self.vectors(bank)
        parts = torch.addmm(self.vector_bias, question + skill, self.from_vector)
        asked, answered, query = parts.split(self.cell.input_size, dim=1)
        return {
            "input": torch.stack([asked - answered, asked + answered], 1).flatten(0, 1),
            "query": query.contiguous(),
            "ease": torch.from_numpy(self.difficulty.describe(bank)),  # on the CPU, for the tallies
        }

    def start(self, count: int) -> State:
        return self.cell.start(count) | self.tallies.start(count)

    def logits(self, batch: Batch) -> Tensor:
        questions = self.ask(batch.bank, batch.items.ravel())
        features = batch.features.flatten(0, 1)
        inputs = self._inputs(questions, features, batch.answers.flatten())
        hidden = self.cell(inputs.unflatten(0, batch.items.shape)).flatten(0, 1)
        return self._read_out(hidden, questions, features).view_as(batch.answers)

    def predict(self, state: State, questions: Questions) -> Tensor:
        features = self._features(state, questions, NO_ANSWERS)
        return self._read_out(state["hidden"], questions, features).sigmoid_()

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        features = self._features(state, questions, answers.cpu().numpy())
        self.cell.step(state, self._inputs(questions, features, answers))

    def respond(self, state: State, questions: Questions, cutoffs: Tensor) -> Tensor:
        """As the base class's, but the features are worked out once."""
        features = self._features(state, questions, NO_ANSWERS)
        p = self._read_out(state["hidden"], questions, features).sigmoid_()
        answers = (p > cutoffs).view(torch.int8)
        expected = questions.table["ease"].numpy()[questions.rows, EXPECTED]
        self.tallies.trace(
            state, Asked.once(questions, answers.cpu().numpy()), expected, reads=False
        )
        self.cell.step(state, self._inputs(questions, features, answers))
        return p

    def _features(self, state: State, questions: Questions, answers: np.ndarray) -> Tensor:
        ease, tallies = questions.table["ease"].numpy().take(questions.rows, axis=0), self.tallies
        tallied = tallies.trace(state, Asked.once(questions, answers), ease[:, EXPECTED].copy())
        return on_device(_join(ease, tallied, tallies.drill_heat), questions.index.device)

    def _inputs(self, questions: Questions, features: Tensor, answers: Tensor) -> Tensor:
        inputs = questions.given("input", answers).addmm_(features, self.features_to_cell)
        return inputs.addcmul_(features[:, DRILLED:], self.hold)

    def _read_out(self, hidden: Tensor, questions: Questions, features: Tensor) -> Tensor:
        layer = questions["query"].addmm_(features, self.features_to_head)
        layer = layer.addmm_(hidden, self.hidden_to_head).relu_()
        return torch.addmv(
            features[:, EASE], layer + layer.mm(self.second).relu_(), self.output[:, 0]
        )


_LOGS = 0.4 * np.log1p(np.arange(4096, dtype=np.float32))  # counts past the last look like it


@kernel
def _join(ease: np.ndarray, tallied: np.ndarray, drill_heat: float) -> np.ndarray:
    """The features, scaled to be of order 1."""
    features = np.empty((len(ease), FEATURES), np.float32)
    for row in range(len(ease)):
        for at in range(difficulty.FEATURES):
            features[row, at] = ease[row, at]
        for scope in range(counts.SKILL + 1):
            for at in range(counts.FEATURES):
                value = tallied[row, scope, at]
                if at < counts.HEAT:
                    value = np.copysign(_LOGS[min(int(abs(value) + 0.5), len(_LOGS) - 1)], value)
                elif at == counts.HEAT:
                    value *= 0.125
                elif at == counts.FEATURES - 1:  # the sum that decays slowest
                    value *= 0.4
                features[row, difficulty.FEATURES + scope * counts.FEATURES + at] = value
        features[row, DRILLED] = tallied[row, counts.QUESTION, counts.HEAT] > drill_heat
    return features
