"""Does practice make sense? Simulated against true gains on the demo course."""

import sys

import numpy as np
import pandas as pd

import ktsim
from ktsim.data.demo import DEPTH, Course
from ktsim.tutoring.environment import TutoringVectorEnv
from ktsim.tutoring.truth import true_learners

AMOUNTS = (2, 5, 10, 20)
LEARNERS = 1000
COURSE = Course.generate()


def demo_logs() -> tuple[pd.DataFrame, pd.DataFrame]:
    """400 learners to fit on, and 100 whose pre-tests the practice follows."""
    log = ktsim.read_log(COURSE.log())
    return log[: 400 * 120], log[400 * 120 :]


def gain(
    simulator: ktsim.Simulator, log: pd.DataFrame, practice: np.ndarray, targets: list[str]
) -> float:
    """The mean gain on the target skills from questions [steps, learners] of the course."""
    env = TutoringVectorEnv(
        LEARNERS,
        checkpoint=simulator,
        log=log,
        budget=len(practice),
        target_skills=targets,
        posttest=10,
    )
    env.reset(seed=0)
    actions = env.catalogue.questions.get_indexer(COURSE.questions)[practice]
    return float(np.sum([env.step(step)[1] for step in actions]) / LEARNERS)


def gains_by_skill(simulator: ktsim.Simulator, log: pd.DataFrame) -> pd.DataFrame:
    """Skills by amounts: the gain on a skill from random questions on it."""
    rng, gains = np.random.default_rng(0), {}
    for skill, name in enumerate(COURSE.skills):
        own = np.flatnonzero(COURSE.question_skills[:, 0] == skill)
        gains[name] = [
            gain(simulator, log, rng.choice(own, (amount, LEARNERS)), [name]) for amount in AMOUNTS
        ]
    return pd.DataFrame(gains, AMOUNTS).T


def spillovers(simulator: ktsim.Simulator, log: pd.DataFrame) -> list[float]:
    """For each strand: the gain on all other strands from its easiest question, asked 20 times."""
    strands, gains = np.arange(len(COURSE.skills)) // DEPTH, []
    for strand in np.unique(strands):
        own = np.flatnonzero(strands[COURSE.question_skills[:, 0]] == strand)
        practice = np.full((20, LEARNERS), own[COURSE.difficulty[own].argmin()])
        gains.append(gain(simulator, log, practice, list(COURSE.skills[strands != strand])))
    return gains


def main() -> None:
    training, held_out = demo_logs()
    true = gains_by_skill(true_learners(), held_out).to_numpy().ravel()
    rows = []
    for name in ["truth", *(sys.argv[1:] or ["hybrid", "dkt_plus", "dkt", "bkt_f"])]:
        simulator = true_learners() if name == "truth" else ktsim.fit(training, name)
        simulated = gains_by_skill(simulator, held_out).to_numpy().ravel()
        rows.append(
            (
                name,
                np.corrcoef(true, simulated)[0, 1],
                np.polyfit(true, simulated, 1)[0],
                abs(true - simulated).mean(),
                max(spillovers(simulator, held_out)),
            )
        )
    columns = ["simulator", "correlation", "slope", "mean error", "largest spillover"]
    print(pd.DataFrame(rows, columns=columns).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
