"""The default model: a small ensemble of LSTMs over running counts and question difficulty.

Counts and difficulty carry what a few dozen learners can teach; the network learns what is left.
Each member adds its own correction to the question's log odds, and the corrections are averaged.
"""

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor, nn

from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, Fraction, checked
from ktsim.models import counts, difficulty
from ktsim.models.base import Questions, State
from ktsim.models.compiled import NO_ANSWERS, Asked, kernel
from ktsim.models.layers import MOST_QUESTION_VECTORS, ItemVectors
from ktsim.models.network import Batch, Network
from ktsim.models.recurrent import LSTMCell

FEATURES = difficulty.FEATURES + (counts.SKILL + 1) * counts.FEATURES
EASE = 0  # the feature that holds the question's log odds
QUESTION_HEAT = difficulty.FEATURES + counts.QUESTION * counts.FEATURES + counts.HEAT
HEAT_SCALE = 0.125


class MemberLinear(nn.Module):
    """A linear layer for each member, on [members, rows, inputs]."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain * inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(members * outputs))  # flat, and so spared weight decay

    def forward(self, *parts: Tensor) -> Tensor:
        """Takes its input in parts. A part without the members' axis is shared by them."""
        members = len(self.weight)
        inputs = (
            torch.cat([part.expand(members, -1, -1) for part in parts], 2)
            if len(parts) > 1
            else parts[0]
        )
        return torch.baddbmm(self.bias.view(members, 1, -1), inputs, self.weight)


class Hybrid(Network):
    hold: Tensor

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        members: Count,
        embedding_size: Count,
        hidden_size: Count,
        question_dropout: Fraction,
        common_question: Count,
        drill_share: Fraction,
    ) -> None:
        super().__init__(vocabulary)
        self.members, self.question_dropout = members, question_dropout
        self.common = min(
            int((vocabulary.attempts >= common_question).sum()), MOST_QUESTION_VECTORS
        )
        self.difficulty = difficulty.Difficulty(vocabulary)
        self.tallies = counts.Tallies(len(vocabulary.skills), pooled=True)
        self.vectors = ItemVectors(vocabulary, "joint", members * embedding_size, 0.1, self.common)
        self.cell = LSTMCell(hidden_size, members)
        self.drill_share = drill_share
        hold = torch.tensor([-30.0, 30, 0, 0]).repeat_interleave(
            hidden_size
        )  # write nothing, keep all
        self.register_buffer("hold", hold, persistent=False)
        self.into_cell = MemberLinear(
            members, 2 * embedding_size + FEATURES + 2, self.cell.input_size
        )
        self.first = MemberLinear(members, hidden_size + embedding_size + FEATURES, hidden_size)
        self.second = MemberLinear(members, hidden_size, hidden_size)
        self.output = MemberLinear(members, hidden_size, 1, gain=0.3)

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
        return _join(ease, self.tallies.of(sequences, 1 / (1 + np.exp(-ease[:, EASE]))))

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        question, skill = self.vectors(bank)
        ease = torch.from_numpy(self.difficulty.describe(bank))  # stays on the CPU, for the tallies
        return {
            "vector": question + skill,
            "own": question,
            "ease": ease,
            "expected": ease[:, EASE].sigmoid(),
        }

    def start(self, count: int) -> State:
        return self.cell.start(count) | self.tallies.start(count)

    def logits(self, batch: Batch) -> Tensor:
        """In training, each member's own: they learn apart, and so err apart."""
        vectors, features = (
            self._vectors(self.ask(batch.bank, batch.items.ravel())),
            batch.features.flatten(0, 1),
        )
        inputs = self._inputs(vectors, features, batch.answers.flatten()).unflatten(
            1, batch.items.shape
        )
        hidden = self.cell(inputs.transpose(0, 1)).transpose(0, 1).flatten(1, 2)
        logits = self._read_out(hidden, vectors, features).unflatten(1, batch.items.shape)
        return logits if self.training else logits.mean(0)

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) / self.members

    def predict(self, state: State, questions: Questions) -> Tensor:
        return self._predict(
            state, self._vectors(questions), self._features(state, questions, NO_ANSWERS)
        )

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        features = self._features(state, questions, answers.cpu().numpy())
        self.cell.step(state, self._inputs(self._vectors(questions), features, answers))

    def respond(self, state: State, questions: Questions, cutoffs: Tensor) -> Tensor:
        """As the base class's, but the features are worked out once."""
        vectors, features = self._vectors(questions), self._features(state, questions, NO_ANSWERS)
        p = self._predict(state, vectors, features)
        answers = (p > cutoffs).view(torch.int8)
        self._tally(state, questions, answers.cpu().numpy(), reads=False)
        self.cell.step(state, self._inputs(vectors, features, answers))
        return p

    def _tally(
        self, state: State, questions: Questions, answers: np.ndarray, reads: bool
    ) -> np.ndarray:
        expected = (
            questions.table["expected"].numpy().take(questions.rows) if len(answers) else None
        )
        return self.tallies.trace(state, Asked.once(questions, answers), expected, reads)

    def _features(self, state: State, questions: Questions, answers: np.ndarray) -> Tensor:
        ease = questions.table["ease"].numpy().take(questions.rows, axis=0)
        features = _join(ease, self._tally(state, questions, answers, reads=True))
        return torch.from_numpy(features).to(self.device)

    def _vectors(self, questions: Questions) -> Tensor:
        """[members, rows, size]. Training hides question ids at random, so that new ones work."""
        vectors = questions["vector"].unflatten(1, (self.members, -1))
        if self.training:
            hidden = torch.rand_like(vectors[..., :1]) < self.question_dropout
            vectors = vectors - questions["own"].view_as(vectors) * hidden
        return vectors.transpose(0, 1)

    def _inputs(self, vectors: Tensor, features: Tensor, answers: Tensor) -> Tensor:
        sign = 2.0 * answers[:, None] - 1
        surprise = sign + 1 - 2 * features[:, EASE, None].sigmoid()
        inputs: Tensor = self.into_cell(vectors, vectors * sign, features, sign, surprise)
        # A drill is unlike anything in the data. It must not spill over to other skills.
        drilled = features[:, QUESTION_HEAT, None] > HEAT_SCALE * self.tallies.drill_heat
        return inputs.addcmul_(drilled, self.hold)

    def _read_out(self, hidden: Tensor, vectors: Tensor, features: Tensor) -> Tensor:
        layer = self.first(hidden, vectors, features).relu_()
        logits: Tensor = (
            self.output(layer + self.second(layer).relu_()).squeeze(2) + features[:, EASE]
        )
        return logits

    def _predict(self, state: State, vectors: Tensor, features: Tensor) -> Tensor:
        return self._read_out(state["hidden"].transpose(0, 1), vectors, features).mean(0).sigmoid_()


_LOGS = 0.4 * np.log1p(np.arange(4096, dtype=np.float32))  # counts past the last look like it


@kernel
def _join(ease: np.ndarray, tallied: np.ndarray) -> np.ndarray:
    """Difficulty and tallies in one row, with counts on a log scale so that all are of order 1."""
    features = np.empty((len(ease), FEATURES), np.float32)
    for row in range(len(ease)):
        for at in range(difficulty.FEATURES):
            features[row, at] = ease[row, at]
        for scope in range(counts.SKILL + 1):
            for at in range(counts.FEATURES):
                value = tallied[row, scope, at]
                if at == counts.HEAT:
                    value *= HEAT_SCALE
                elif at < counts.HEAT:
                    value = np.copysign(_LOGS[min(int(abs(value) + 0.5), len(_LOGS) - 1)], value)
                elif at == counts.FEATURES - 1:
                    value *= 0.4
                features[row, difficulty.FEATURES + scope * counts.FEATURES + at] = value
    return features
