"""What any model says about skills: how they bear on each other, and when each was mastered."""

import numpy as np
import pandas as pd
import torch
from pydantic import InstanceOf

from ktsim.data.sequences import Sequences, shards
from ktsim.data.vocabulary import Encoded
from ktsim.errors import Fraction, checked
from ktsim.models.base import Tracer, on_device, select
from ktsim.simulation.rollout import Asker, condition


@torch.inference_mode()
def influence(tracer: Tracer) -> pd.DataFrame:
    skills, bank = tracer.vocabulary.skills, tracer.vocabulary.skill_bank
    rows, ask = np.arange(len(skills)), Asker(tracer, bank)
    wrong, right = (
        tracer.mastery(
            condition(
                ask,
                Sequences(
                    bank,
                    rows.astype(np.int32),
                    np.full(len(rows), answer, np.int8),
                    np.append(rows, len(rows)),
                    rows,
                ),
            )
        )
        for answer in (0, 1)
    )
    return pd.DataFrame(
        (right - wrong).cpu().double().numpy(), skills.rename("answered"), skills.rename("skill")
    )


@torch.inference_mode()
def practised_mastery(tracer: Tracer, sequences: Sequences) -> pd.DataFrame:
    """Mastery after each answer of each of its skills: columns sequence, step, skill, mastery."""
    ask, parts = Asker(tracer, sequences.bank), []
    order = np.argsort(-sequences.lengths, kind="stable")
    for block in shards(np.ones(len(order)), tracer.learners_per_block):
        rows = order[block]
        state = tracer.start(len(rows))
        for step in range(sequences.lengths[rows[0]]):
            rows = rows[sequences.lengths[rows] > step]
            state, at = select(state, slice(len(rows))), sequences.starts[rows] + step
            tracer.observe(
                state, ask(sequences.items[at]), on_device(sequences.answers[at], ask.device)
            )
            skills = sequences.bank.skills[sequences.items[at]]
            for place in range(int((skills > 0).sum(1).max())):
                mastery = tracer.mastery_of(state, np.maximum(skills[:, place], 1)).cpu().numpy()
                parts.append(
                    np.column_stack([rows, np.full(len(rows), step), skills[:, place], mastery])
                )
    table = pd.DataFrame(
        np.concatenate([np.empty((0, 4)), *parts]), columns=["sequence", "step", "skill", "mastery"]
    )
    table = table.astype({"sequence": int, "step": int, "skill": int})
    return table[table["skill"] > 0].sort_values(["sequence", "step"], kind="stable")


@checked
def mastered_at(tracer: Tracer, log: InstanceOf[Encoded], threshold: Fraction) -> pd.DataFrame:
    table = practised_mastery(tracer, log.sequences)
    pairs = table.groupby(["sequence", "skill"])
    reached = table.assign(opportunity=pairs.cumcount())[table["mastery"] >= threshold]
    first = reached.groupby(["sequence", "skill"])[["step", "opportunity"]].first()
    first = first.reindex(pairs.size().index).astype("Int64").reset_index()
    return first.assign(
        learner=log.learners[first.pop("sequence")],
        skill=tracer.vocabulary.skills[first["skill"] - 1],
    )[["learner", "skill", "step", "opportunity"]]
