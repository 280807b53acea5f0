"""A prerequisite graph from the training learners, for a user who gives none."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from ktsim.data.prerequisites import MOST_PREREQUISITES
from ktsim.data.sequences import Sequences

OPENING_ANSWERS = 3
LEAST_Z_SCORE = 4.0
MOST_SKILLS = 500  # pairs grow with its square, and a step of the model with the graph


def estimate_graph(train: Sequences) -> np.ndarray:
    """The strongest forest (Chow and Liu 1968) of clear correlations between learners' opening
    answers on two skills. Each edge points to the skill that is usually practised later."""
    columns = {
        "skill": train.bank.skills[train.items, 0],
        "learner": train.owners,
        "answer": train.answers,
        "step": train.steps,
    }
    # An answer with two skills would correlate them with each other all by itself.
    answers = pd.DataFrame(columns)[train.bank.skill_counts[train.items] == 1]
    opening = answers.groupby(["skill", "learner"]).head(OPENING_ANSWERS)
    opening = opening.groupby(["skill", "learner"], as_index=False).mean()
    widest = opening["skill"].value_counts().index[:MOST_SKILLS]
    opening = opening[opening["skill"].isin(widest)]
    if opening.empty:
        return np.empty((0, 2), np.int64)
    places, skills = pd.factorize(opening["skill"].to_numpy())
    by_skill = opening.groupby(places)
    spread = by_skill["answer"].transform("std", ddof=0) + 1e-9
    level = (opening["answer"] - by_skill["answer"].transform("mean")) / spread
    levels = sparse.csc_array((level, (opening["learner"], places)))
    present = sparse.csc_array((np.ones(levels.nnz), levels.indices, levels.indptr), levels.shape)
    z_scores = sparse.triu((levels.T @ levels).multiply((present.T @ present).power(-0.5)), k=1)
    forest = minimum_spanning_tree(-z_scores.multiply(z_scores > LEAST_Z_SCORE).toarray()).tocoo()
    edges = np.column_stack([forest.row, forest.col])[np.argsort(forest.data)]
    onset = by_skill["step"].mean().to_numpy()
    backward = onset[edges[:, 0]] > onset[edges[:, 1]]
    edges[backward] = edges[backward, ::-1]
    has_room = pd.Series(edges[:, 1]).groupby(edges[:, 1]).cumcount() < MOST_PREREQUISITES
    return skills[edges[has_room]]
