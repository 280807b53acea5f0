"""The default model: a small ensemble of LSTMs over running counts and question difficulty."""

import numpy as np
import torch
from pydantic import InstanceOf
from scipy.special import expit
from torch import Tensor, nn

from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, Fraction, checked
from ktsim.models import counts, difficulty
from ktsim.models.base import Questions, State
from ktsim.models.compiled import NO_ANSWERS
from ktsim.models.layers import ItemVectors, dropout
from ktsim.models.network import Batch, Network
from ktsim.models.recurrent import CELLS

FEATURES = difficulty.FEATURES + 3 * counts.FEATURES


class Layer(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * inputs**-0.5 * torch.empty(members, inputs, outputs).uniform_(-1, 1))
        self.bias = nn.Parameter(torch.zeros(members * outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(self.weight), 1, -1), inputs, self.weight)


class Hybrid(Network):
    question_slots: Tensor

    @checked
    def __init__(self, vocabulary: InstanceOf[Vocabulary], members: Count, embedding_size: Count, hidden_size: Count, head_size: Count, dropout: Fraction, question_dropout: Fraction, x: str, min_attempts: int) -> None:
        super().__init__(vocabulary)
        self.members, self.dropout, self.question_dropout, self.x = members, dropout, question_dropout, x
        self.difficulty = difficulty.Difficulty(vocabulary)
        self.register_buffer("question_slots", torch.tensor(1))
        common = min(int((vocabulary.attempts >= min_attempts).sum()), 20000)
        self.vectors = ItemVectors(vocabulary, "joint", members * embedding_size, 0.1, common)
        self.cell = CELLS["lstm"](hidden_size, members)
        E = embedding_size
        self.to_cell = Layer(members, 2 * E + 2 + (FEATURES if "F" in x else 3), self.cell.input_size)
        self.probe = Layer(members, hidden_size + (FEATURES if "G" in x else 0), E)
        self.head = Layer(members, hidden_size + E + FEATURES + (E if "P" in x else 0), head_size)
        self.second = Layer(members, head_size, head_size)
        self.output = Layer(members, head_size, 1, 0.3)

    @property
    def tallies(self) -> counts.Tallies:
        return counts.Tallies(int(self.question_slots), len(self.vocabulary.skills), pooled=True)

    def prepare(self, train: Sequences) -> None:
        self.difficulty.fit(train)
        if "B" in self.x:
            from ktsim.models.bayesian.bkt import BKT
            self.bkt = [BKT(self.vocabulary, True, "native", 5, 2.0)]
            self.bkt[0].fit(train, 0)
        self.question_slots.fill_(counts.question_slots(train))

    def features(self, sequences: Sequences) -> np.ndarray:
        ease = self.difficulty.held_out(sequences) if self.training and "I" not in self.x else self.difficulty.describe(sequences.bank)[sequences.items]
        if "C" in self.x:
            common = sequences.bank.question[sequences.items] < len(self.vectors.trained)
            ease[common] = self.difficulty.describe(sequences.bank)[sequences.items[common]]
        out = _scale(ease, self.tallies.of(sequences, expit(ease[:, 0])))
        if "B" in self.x:
            out[:, 2] = torch.logit(self.bkt[0](sequences)).numpy()
        return out

    def describe(self, bank: Bank) -> dict[str, Tensor]:
        question, skill = self.vectors(bank)
        if "W" in self.x:
            n = self.vocabulary.attempts[bank.question]
            question = question * torch.from_numpy(n / (n + 100)).float()[:, None]
        return {"question": question, "skill": skill, "ease": torch.from_numpy(self.difficulty.describe(bank))}

    def start(self, count: int) -> State:
        return self.cell.start(count) | self.tallies.start(count)

    def logits(self, batch: Batch) -> Tensor:
        questions = self.ask(batch.bank, batch.items.ravel())
        features = batch.features.flatten(0, 1)
        vectors = self._vectors(questions)
        inputs = self._inputs(vectors, features, batch.answers.flatten())
        hidden = self.cell(inputs.unflatten(1, batch.items.shape).transpose(0, 1)).transpose(0, 1).flatten(1, 2)
        logits = self._read_out(hidden, vectors, features).unflatten(1, batch.items.shape)
        return logits if self.training else logits.mean(0)

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) / self.members

    def predict(self, state: State, questions: Questions) -> Tensor:
        features = self._step(state, questions, NO_ANSWERS)
        return self._read_out(state["hidden"].transpose(0, 1), self._vectors(questions), features).mean(0).sigmoid_()

    def observe(self, state: State, questions: Questions, answers: Tensor) -> None:
        features = self._step(state, questions, answers.cpu().numpy())
        self.cell.step(state, self._inputs(self._vectors(questions), features, answers))

    def _step(self, state: State, questions: Questions, answers: np.ndarray) -> Tensor:
        ease = questions["ease"].numpy()
        return torch.from_numpy(_scale(ease, self.tallies.trace(state, questions.bank, questions.rows, answers, expit(ease[:, 0]), np.arange(len(ease) + 1))))

    def _vectors(self, questions: Questions) -> Tensor:
        q, s = (questions[n].unflatten(1, (self.members, -1)).transpose(0, 1) for n in ("question", "skill"))
        if self.training:
            q = q * (torch.rand(*q.shape[:2], 1) >= self.question_dropout) * (1 / (1 - self.question_dropout) if "S" in self.x else 1)
        return q + s

    def _inputs(self, vectors: Tensor, features: Tensor, answers: Tensor) -> Tensor:
        surprise = (answers - features[:, 0].sigmoid())[:, None]
        shared = torch.cat([2 * surprise, 2.0 * answers[:, None] - 1, features if "F" in self.x else features[:, :3]], 1)
        return self.to_cell(torch.cat([vectors, vectors * (2 * surprise if "R" in self.x else 2.0 * answers[:, None] - 1), shared.expand(self.members, -1, -1)], 2))

    def _read_out(self, hidden: Tensor, vectors: Tensor, features: Tensor) -> Tensor:
        hidden = dropout(hidden, self.dropout, self.training)
        parts = [hidden, vectors, features.expand(self.members, -1, -1)]
        if "P" in self.x:
            parts.append(self.probe(torch.cat([hidden, parts[2]], 2) if "G" in self.x else hidden) * vectors)
        layer = self.head(torch.cat(parts, 2)).relu_()
        if "D" in self.x:
            layer = dropout(layer, self.dropout, self.training)
        if "2" in self.x:
            layer = layer + self.second(layer).relu_()
        return self.output(layer).squeeze(2) + features[:, 0] + (0.3 * parts[3].sum(2) if "L" in self.x else 0)


def _scale(ease: np.ndarray, tallied: np.ndarray) -> np.ndarray:
    t = torch.from_numpy(tallied)
    c = t[..., : counts.LEVEL]
    c.copy_(c.abs().log1p_().mul_(0.4).copysign_(c))
    t[..., counts.RECENT + 2] *= 0.4
    return np.concatenate([ease, tallied.reshape(len(ease), -1)], axis=1)
