"""DKT and DKT+ as they were published: whole padded sequences, one-hot inputs, history replay."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ktsim.data.sequences import Sequences

EPOCHS = {"dkt_plus": 26, "dkt": 34}  # what they take on Statics, with early stopping


class PlainDKTPlus(nn.Module):
    def __init__(self, questions: int, skills: int) -> None:
        super().__init__()
        self.questions = nn.Embedding(questions + 1, 100)
        self.skills = nn.Embedding(skills + 1, 100)
        self.lstm, self.dropout = nn.LSTM(400, 200, batch_first=True), nn.Dropout(0.5)
        self.head = nn.Sequential(
            nn.Linear(400, 200), nn.Dropout(0.5), nn.ReLU(), nn.Linear(200, 1)
        )

    def forward(self, questions: Tensor, skills: Tensor, answers: Tensor) -> Tensor:
        asked = torch.cat([self.questions(questions), self.skills(skills)], 2)
        right = answers[..., None]
        inputs = F.pad(torch.cat([asked * right, asked * (1 - right)], 2), (0, 0, 1, -1))
        return self.head(torch.cat([self.dropout(self.lstm(inputs)[0]), asked], 2))[..., 0]


class PlainDKT(nn.Module):
    def __init__(self, questions: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(2 * questions + 2, 200, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(200, questions + 1))

    def forward(self, questions: Tensor, skills: Tensor, answers: Tensor) -> Tensor:
        earlier, outputs, memory = F.pad(2 * questions + answers.clamp(min=0), (1, -1)), [], None
        for chunk in earlier.split(50, dim=1):  # backpropagation is cut off every 50 steps
            hidden, memory = self.lstm(F.one_hot(chunk, self.lstm.input_size).float(), memory)
            memory = memory[0].detach(), memory[1].detach()
            outputs.append(self.head(hidden))
        return torch.cat(outputs, 1).gather(2, questions[..., None])[..., 0]


def padded(sequences: Sequences) -> list[Tensor]:
    """Questions, skills and answers as [learners, steps]. A padded answer is -1."""
    bank, items = sequences.bank, sequences.items
    columns = (bank.question[items], 0), (bank.skills[items, 0], 0), (sequences.answers, -1)
    return [
        pad_sequence(
            list(torch.tensor(values).long().split(sequences.lengths.tolist())), True, padding
        )
        for values, padding in columns
    ]


def run_epoch(model: nn.Module, optimiser: torch.optim.Optimizer, sequences: Sequences) -> None:
    """80% of the learners train, in batches of 100, and the rest validate."""
    training, validation = np.split(np.arange(len(sequences)), [int(0.8 * len(sequences))])
    for begin in range(0, len(training), 100):
        batch = padded(sequences.select(training[begin : begin + 100]))
        real = batch[2] >= 0
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(
            model.train()(*batch)[real], batch[2][real].float()
        ).backward()
        optimiser.step()
    with torch.no_grad():
        model.eval()(*padded(sequences.select(validation)))


@torch.no_grad()
def replay(model: nn.Module, learners: int, pretest: int = 20, steps: int = 40) -> None:
    """Closed-loop simulation that runs the whole history again for each answer."""
    questions, skills, answers = torch.randint(2, (3, learners, pretest + steps))
    for step in range(pretest, pretest + steps):
        logits = model(questions[:, : step + 1], skills[:, : step + 1], answers[:, : step + 1])
        answers[:, step] = logits[:, -1].sigmoid() > torch.rand(learners)
