"""The fitted parameters, as a course's author can read them."""

import pandas as pd
import torch

from ktsim.data.prerequisites import graph_table
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.base import on_device
from ktsim.models.latent.newcomers import first_chance
from ktsim.models.latent.units import Units
from ktsim.models.latent.weights import Weights


@torch.no_grad()
def readable_tables(
    vocabulary: Vocabulary, weights: Weights, units: Units
) -> dict[str, pd.DataFrame]:
    """A skill's row is that of a new question on it."""
    curves, device = weights.curves, weights.ease.device
    used = curves.used(units)
    flags = curves.fades[used], used < curves.of_skills, curves.kinds[used] == "warm-up"
    fades, of_skill, warms_up = (on_device(each, device) for each in flags)
    lasts = ~fades & on_device(curves.kinds[used] != "sudden", device)
    learning = weights.pooled_learning()[on_device(used, device)]
    tables = {}
    for name, ids, bank, counted in (
        ("skill", vocabulary.skills, vocabulary.skill_bank, learning * of_skill),
        ("question", vocabulary.questions, vocabulary.usual[1:], learning * ~warms_up),
    ):
        of_units = units.describe(bank, device)
        table = weights.describe(bank, units, of_units)
        table["ease"] -= (table["usual"] * table["gain"]) @ learning
        grasped = weights.grasped_at_first() * of_units["grasp_shares"].sum(1)
        suddenly = learning[0] > 0
        columns = {
            "difficulty": 1 - first_chance(table, grasped),
            "sudden": table["lift"] * (1 - grasped) * suddenly,
            "lasting": table["gain"] @ (counted * lasts),
            "fading": table["gain"] @ (counted * fades),
            "speed": table["speeds"][:, units.staying - 1],
            "ability_loading": table["loadings"][:, 0],
            "guess": table["guess"],
            "slip": 1 - table["guess"] - table["span"],
        }
        numbers = {column: values.cpu().numpy() for column, values in columns.items()}
        tables[f"{name}s"] = pd.DataFrame({name: ids, **numbers})
    course = {"warm_up": learning[warms_up].sum(), "grasped_at_first": weights.grasped_at_first()}
    tables["course"] = pd.DataFrame({name: [float(value)] for name, value in course.items()})
    if units.has_graph:
        tables["prerequisites"] = graph_table(vocabulary.skills, units.prerequisites)
    return tables
