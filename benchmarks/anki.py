"""Flashcards: a model against FSRS, on the last fifth of one person's Anki reviews.

python -m benchmarks.anki [REVIEWS.csv [MODEL ...]], with the package `fsrs` installed.
"""

import importlib.util
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import show, timed
from ktsim.config import training_defaults
from ktsim.data import downloads
from ktsim.data.datasets import Dataset
from ktsim.data.reading.log import read
from ktsim.data.splits import split_learners
from ktsim.evaluation.metrics import score
from ktsim.evaluation.protocol import HeldOut
from ktsim.training.fit import train

USUAL_LOG = "timed/anki.csv.gz"  # in the data folder
FIRST, SAME_DAY, LATER = range(3)  # kinds of review


def by_ktsim(path: Path, model: str, reviews: pd.DataFrame) -> tuple[float, np.ndarray]:
    """Seconds to fit, and the prediction of each test review, as train.py makes them."""
    settings = training_defaults(model=model)
    settings["split"]["by"] = "time"
    split = split_learners(Dataset(read(path)), **settings["split"])
    if not np.array_equal(split.test["question"].astype(np.int64), reviews["card_id"]):
        sys.exit(f"{path}: ktsim drops or reorders some reviews, so the rows would differ.")
    seconds, fitted = timed(partial(train, split, settings))
    held_out = HeldOut.of(split.vocabulary.encode(split.test), split.test)
    return seconds, held_out.predict(fitted.checkpoint.tracer)


def by_fsrs(reviews: pd.DataFrame, fitted: int) -> tuple[float, np.ndarray]:
    """The same. FSRS sees all four ratings, where ktsim sees right or wrong."""
    import fsrs

    logs = [
        fsrs.ReviewLog(row.card_id, fsrs.Rating(row.review_rating), row.time.to_pydatetime(), None)
        for row in reviews.itertuples()
    ]
    seconds, parameters = timed(lambda: fsrs.Optimizer(logs[:fitted]).compute_optimal_parameters())
    scheduler, p = fsrs.Scheduler(parameters), []
    cards = {card: fsrs.Card(card) for card in reviews["card_id"].unique().tolist()}
    for log in logs:
        card = cards[log.card_id]
        p.append(scheduler.get_card_retrievability(card, log.review_datetime))
        cards[log.card_id] = scheduler.review_card(card, log.rating, log.review_datetime)[0]
    return seconds, np.array(p[fitted:])


def read_reviews(path: Path) -> pd.DataFrame:
    if not path.is_file():
        sys.exit(f"{path} is missing. Name a log with card_id, review_rating and review_time.")
    reviews = pd.read_csv(path)
    reviews["time"] = pd.to_datetime(reviews["review_time"], format="ISO8601", utc=True)
    return reviews.sort_values("time", kind="stable", ignore_index=True)


def main() -> None:
    path = Path(sys.argv[1]) if sys.argv[1:] else downloads.data_folder() / USUAL_LOG
    reviews = read_reviews(path)
    days = reviews.groupby("card_id")["time"].diff().dt.days
    kind = np.select([days.isna(), days == 0], [FIRST, SAME_DAY], LATER)
    correct = (reviews["review_rating"] > 1).to_numpy(np.int8)

    results = {model: by_ktsim(path, model, reviews) for model in sys.argv[2:] or ["latent"]}
    fitted = len(reviews) - len(next(iter(results.values()))[1])
    rates = pd.Series(correct[:fitted]).groupby(kind[:fitted]).mean()
    by_kind, is_later = rates[kind[fitted:]].to_numpy(), kind[fitted:] == LATER
    if importlib.util.find_spec("fsrs"):
        # FSRS says 0 for a new card and 1 within a day, so it is lent the usual rates there.
        seconds, p = by_fsrs(reviews, fitted)
        results["FSRS"] = seconds, np.where(is_later, p, by_kind)
    else:
        print("Skipping FSRS, as its package is absent: pip install fsrs\n")
    results["a rate for each kind of review"] = np.nan, by_kind
    results["constant"] = np.nan, np.full(len(by_kind), correct[:fitted].mean())

    print(f"{len(is_later):,} test reviews, {is_later.sum():,} a day or more after the last.\n")
    rows, tested = [], correct[fitted:]
    for name, (seconds, p) in results.items():
        later, every = score(p[is_later], tested[is_later]), score(p, tested)
        rows.append(
            {
                "": name,
                "log loss, after a day or more": later["log_loss"],
                "AUC there": later["auc"],
                "log loss, all reviews": every["log_loss"],
                "seconds to fit": seconds,
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
