"""The logistic models, features and fit, beside the same features by pandas and scikit-learn."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.common import ASSISTMENTS_17, best_of, prepare, timed
from benchmarks.speed.jobs import Row, job, times
from ktsim.data.sequences import Sequences
from ktsim.models.counts import WINDOWS
from ktsim.models.logistic.model import Logistic
from ktsim.registry import build_tracer

FORGOTTEN = 40  # spans, after which nothing is left of an answer


@job
def das3h() -> Iterator[Row]:
    for dataset in (ASSISTMENTS_17, "cloze"):
        yield _against_scikit_learn(dataset, "das3h")


@job
def logistic() -> Iterator[Row]:
    for dataset in ("statics", "assistments15"):
        for name in ("pfa", "best_lr"):
            yield _against_scikit_learn(dataset, name)


def _against_scikit_learn(dataset: str, name: str) -> Row:
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    split, settings = prepare(dataset, name)
    model, train = build_tracer(Logistic, settings["model"], split.vocabulary), split.train
    assert isinstance(model, Logistic)

    def fit() -> None:
        model.prepare(train)
        model.fit(train, seed=0)

    seconds, log = best_of(3, fit), _table(train, model.counts.pace)
    spans = WINDOWS if model.uses_clock else ()
    counting, features = timed(lambda: _features(log, spans, "question" in model.features))
    peer = LogisticRegression(C=1 / model.penalty, max_iter=1000)
    fitting, _ = timed(lambda: peer.fit(features, train.answers))
    ours, theirs = (
        log_loss(train.answers, p)
        for p in (model(train).numpy(), peer.predict_proba(features)[:, 1])
    )
    return Row(
        f"features and fit, {name}, {dataset} (log loss {ours:.4f})",
        f"{seconds:.2f} s",
        f"pandas: {counting:.2f} s; scikit-learn: {fitting:.2f} s (log loss {theirs:.4f})",
        times((counting + fitting) / seconds),
    )


def _table(train: Sequences, pace: float) -> pd.DataFrame:
    assert train.bank.skills.shape[1] == 1, "the peer takes one skill a question"
    columns = {
        "learner": train.owners,
        "question": train.bank.question[train.items],
        "skill": train.bank.skills[train.items, 0],
        "correct": train.answers.astype(float),
        "seconds": np.cumsum(train.waits + pace, dtype=float),
    }
    return pd.DataFrame(columns)


def _features(log: pd.DataFrame, spans: tuple[float, ...], by_question: bool) -> sparse.csr_array:
    def one_hot(column: str, values: np.ndarray) -> sparse.csr_array:
        width = values.shape[1]
        places = log[column].to_numpy()[:, None] * width + np.arange(width)
        return sparse.csr_array((values.ravel(), places.ravel(), width * np.arange(len(log) + 1)))

    ones = np.ones((len(log), 1))
    blocks = [one_hot("skill", np.hstack([ones, _counts(log, spans, "skill")]))]
    if by_question:
        shared = np.hstack([_counts(log, spans, "question"), _counts(log, spans)])
        blocks += [one_hot("question", ones), sparse.csr_array(shared)]
    return sparse.hstack(blocks, format="csr")


def _counts(log: pd.DataFrame, spans: tuple[float, ...], *scope: str) -> np.ndarray:
    """The logarithms of earlier right and wrong answers: in all, and in each soft window."""
    groups = log.groupby(["learner", *scope])
    rights = groups["correct"].cumsum() - log["correct"]
    columns = [rights, groups.cumcount() - rights]
    if spans:
        order = groups.ngroup().argsort(kind="stable").to_numpy()
        gaps = groups["seconds"].diff().fillna(np.inf).to_numpy()[order]
        correct = log["correct"].to_numpy()[order]
    for span in spans:
        ages = np.minimum(gaps / span, FORGOTTEN).cumsum()
        for outcome in (1, 0):
            sums = np.logaddexp.accumulate(np.where(correct == outcome, ages, -np.inf))
            columns.append(np.zeros(len(log)))
            columns[-1][order[1:]] = np.exp(sums[:-1] - ages[1:]).round(12)
    return np.log1p(np.column_stack(columns))
