"""A dynamic Bayesian network over skills (after Kaeser et al. 2017).

A skill is *ready* when all its prerequisites are known. Both the chance of knowing it from the
start and the chance of learning it from practice depend on that. Nothing is forgotten.

Two approximations keep a step linear in the number of edges. The skills' initial states are joined
by belief propagation, which is exact where the graph has no undirected loop. And practice teaches
at a rate weighted by the current *chance* of being ready, as if that were independent of the skill.
"""

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from ktsim.data.sequences import Sequences, shards
from ktsim.data.vocabulary import Vocabulary
from ktsim.errors import Count, NonNegative, checked
from ktsim.models.base import State
from ktsim.models.bayesian import em, hmm, prerequisites, propagation
from ktsim.models.bayesian.bkt import skill_table
from ktsim.models.bayesian.prerequisites import MOST_PREREQUISITES
from ktsim.models.bayesian.propagation import GUESS, LEARN, PARAMETERS, PRIOR, SLIP, Graph
from ktsim.models.compiled import Asked, SelfAnswering
from ktsim.threads import in_threads

MOST_FITTED_ANSWERS = 1_000_000
STEPS_PER_FILTERING = 15


class DBN(SelfAnswering):
    by_skill: Tensor  # [skills + 1, 6]
    parents: Tensor  # [skills + 1, most prerequisites], padded with 0

    @checked
    def __init__(
        self,
        vocabulary: InstanceOf[Vocabulary],
        prerequisites: str | None,
        starts: Count,
        shrinkage: NonNegative,
        rounds: Count,
    ) -> None:
        super().__init__(vocabulary)
        self.prerequisites = prerequisites
        self.starts = starts
        self.shrinkage = shrinkage
        self.rounds = rounds
        size = len(vocabulary.skills) + 1
        self.register_buffer(
            "by_skill", torch.full((size, len(PARAMETERS)), 0.3, dtype=torch.float64)
        )
        self.register_buffer("parents", torch.zeros(size, MOST_PREREQUISITES, dtype=torch.int64))
        self.register_load_state_dict_post_hook(lambda module, _: module._index_graph())
        self._index_graph()

    def set_graph(self, edges: np.ndarray) -> None:
        places = pd.Series(edges[:, 1]).groupby(edges[:, 1]).cumcount()
        self.parents.zero_().numpy()[edges[:, 1], places] = edges[:, 0]
        self._index_graph()

    def fit(self, train: Sequences, seed: int) -> None:
        """EM from the plain BKT fit. Readiness comes from the filter, which is rerun each round."""
        skills, by_skill = self.vocabulary.skills, self.by_skill.numpy()
        given = (
            None
            if self.prerequisites is None
            else prerequisites.read_graph(self.prerequisites, skills)
        )
        plain = em.fit_skills(train, len(skills), False, self.starts, self.shrinkage, seed)
        train = train.head(MOST_FITTED_ANSWERS)
        self.set_graph(prerequisites.estimate_graph(train, len(skills)) if given is None else given)
        centre = plain[:, [hmm.PRIOR, hmm.PRIOR, hmm.LEARN, hmm.LEARN, hmm.GUESS, hmm.SLIP]]
        by_skill[:] = centre * [0.5, 1, 0.7, 1, 1, 1]
        parts = [Asked.of(train.select(rows)) for rows in shards(train.lengths, 50_000, 1024)]
        for _ in range(self.rounds):
            work = list(zip(parts, in_threads(self._readiness, parts), strict=True))
            for _ in range(STEPS_PER_FILTERING):
                counts = in_threads(
                    lambda job: propagation.expected_counts(self.graph, by_skill, *job), work
                )
                events, trials = np.sum(counts, axis=0)
                pseudo = self.shrinkage + 1e-9
                by_skill[:] = _maximise(events + pseudo * centre, trials + pseudo)
        roots = self.parents.numpy()[:, 0] == 0
        by_skill[roots, PRIOR] = by_skill[roots, PRIOR + 1]
        by_skill[roots, LEARN] = by_skill[roots, LEARN + 1]

    def start(self, count: int) -> State:
        beliefs, messages = propagation.start(self.graph, self.by_skill.numpy())
        return {
            "beliefs": torch.from_numpy(beliefs).repeat(count, 1, 1),
            "messages": torch.from_numpy(messages).repeat(count, 1, 1),
        }

    def trace(self, state: State, asked: Asked) -> np.ndarray:
        return self._filter(state, asked)[0]

    def mastery_of(self, state: State, skills: np.ndarray) -> Tensor:
        beliefs = state["beliefs"][np.arange(len(skills)), skills]
        return torch.lerp(
            beliefs[:, propagation.LEARNED], beliefs.new_ones(1), beliefs[:, propagation.INITIAL]
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        names = self.vocabulary.skills
        edges = pd.DataFrame(
            {"prerequisite": names[self._edges[:, 0] - 1], "skill": names[self._edges[:, 1] - 1]}
        )
        return {
            "skills": skill_table(self.vocabulary, self.by_skill.numpy(), PARAMETERS),
            "prerequisites": edges,
        }

    def _index_graph(self) -> None:
        skills, places = np.nonzero(self.parents.numpy())
        self._edges = np.column_stack([self.parents.numpy()[skills, places], skills])
        self.graph = Graph.of(self._edges, len(self.parents))

    def _filter(self, state: State, asked: Asked) -> tuple[np.ndarray, np.ndarray]:
        beliefs, messages = state["beliefs"].numpy(), state["messages"].numpy()
        return propagation.trace(self.graph, self.by_skill.numpy(), beliefs, messages, asked)

    def _readiness(self, asked: Asked) -> np.ndarray:
        return self._filter(self.start(len(asked.offsets) - 1), asked)[1]


def _maximise(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Rates that keep guess + slip below 1, and in which being ready never does harm."""
    rates = events / trials
    for pair in (slice(PRIOR, PRIOR + 2), slice(LEARN, LEARN + 2)):
        harms = np.diff(rates[:, pair])[:, 0] < 0
        rates[harms, pair] = (events[harms, pair].sum(1) / trials[harms, pair].sum(1))[:, None]
    rates = rates.clip(em.MARGIN, 1 - em.MARGIN)
    rates[:, GUESS:] /= np.maximum((rates[:, GUESS] + rates[:, SLIP]) / (1 - em.MARGIN), 1)[:, None]
    return rates
