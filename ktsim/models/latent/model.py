"""`Latent`: what comes before and after the gradient steps."""

import numpy as np
import pandas as pd
import torch

from ktsim.data.sequences import Sequences
from ktsim.models.base import on_device
from ktsim.models.latent import evidence, start
from ktsim.models.latent.doubt import Regression
from ktsim.models.latent.filtering import Filtering
from ktsim.models.latent.tables import readable_tables
from ktsim.models.network import ANSWERS_PER_EVALUATION_BATCH, ANSWERS_PER_SHARD

MOST_REVIEWED_ANSWERS = 500_000


class Latent(Filtering):
    def set_graph(self, edges: np.ndarray) -> None:
        self.units.set_graph(edges)

    def prepare(self, train: Sequences) -> None:
        self.units.make_room(train)
        start.set_eases(self.weights, train, self.vocabulary)
        sample, used = train.head(ANSWERS_PER_SHARD), self.curves.used(self.units)
        shares = self.units.describe(sample.bank, self.device)["shares"][sample.items].T
        practice, speeds = self._history(sample).practice, torch.ones_like(shares)
        curves = self.curves.read(practice, speeds, shares, self.units)
        start.set_practice(self.weights, sample, curves.T.numpy(), used)

    @torch.no_grad()
    def after_fit(self, train: Sequences) -> None:
        sample, parts = train.head(MOST_REVIEWED_ANSWERS), []
        for chunk in self.batches(sample, ANSWERS_PER_EVALUATION_BATCH):
            (table, seen), flat = self._filter(chunk), self._look_up(chunk)
            curves = self.curves.read(chunk.practice, flat["speeds"], flat["shares"], self.units)
            loadings = table["loadings"][:, : self.traits]
            columns = (
                on_device(chunk.positions, self.device),
                (curves * flat["gain"]).T.unflatten(0, chunk.items.shape),
                evidence.information(seen, table["guess"], table["span"]),
                (table["means"] * loadings).sum(1),
                table["gaps"][:, self.units.staying - 1],
                loadings.square().sum(1),
                table["loadings"][:, self.traits :].square().sum(1),
            )
            parts.append([column[chunk.real].cpu().numpy() for column in columns])
        joined = map(np.concatenate, zip(*parts, strict=True))
        at, read, information, means, gaps, general, own = joined
        # Only while nearly all learners are there, as those who stay longer are not typical.
        early = sample.steps[at] < max(1, np.quantile(sample.lengths, 0.1))
        self.weights.raise_eases(float(means[early].mean() / np.sqrt(1 + general + own).mean()))
        regression = Regression.of(sample, at, read, information, general.mean(), own.mean())
        best = self._used(self.weights.pooled_learning()).cpu().double().numpy()
        used = self.curves.used(self.units)
        on_own_skills = ~np.isin(self.curves.kinds[used], ["warm-up", "head start"])
        gap = float(np.median(gaps[gaps > 0])) if gaps.any() else self.pace
        self.doubt.efficacy.copy_(self.weights.efficacy(gap)[0])
        self.doubt.fit(regression, best, used, on_own_skills)

    def tables(self) -> dict[str, pd.DataFrame]:
        return readable_tables(self.vocabulary, self.weights, self.units)
