"""What holds of `latent` whatever its weights, which are drawn at random here."""

import copy
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtr

from ktsim.data.clock import DAY, HOUR
from ktsim.data.demo import Course
from ktsim.data.reading.log import read
from ktsim.data.sequences import Bank, Sequences
from ktsim.data.vocabulary import Vocabulary
from ktsim.models.latent import belief, evidence
from ktsim.models.latent.belief import ASIDE, MEAN
from ktsim.models.latent.history import History
from ktsim.models.latent.model import Latent
from ktsim.models.network import Network
from ktsim.simulation.classroom import Asker, Choice, Classroom
from ktsim.simulation.loop import Stepped

RNG = np.random.default_rng(0)  # latent draws nothing from it
# How far the belief's approximations may move P(correct): on the skill asked, and on others.
ON_OWN, ON_OTHERS = 0.01, 0.001


def drawn(log, seed=0, edges=None, learns=True):
    """A model with random weights, and the log's sequences."""
    frame = read(log).frame
    vocabulary = Vocabulary.build(frame, np.ones(len(frame), bool))
    sequences = vocabulary.encode(frame).sequences
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = Latent(vocabulary, traits=4).eval().requires_grad_(False)
        if edges is not None:
            model.set_graph(np.array([vocabulary.skills.get_indexer(e) + 1 for e in edges]))
        model.prepare(sequences)
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    learning = model.weights.learning
    learning *= learns * torch.tensor(model.curves.kinds != "warm-up")
    return model, sequences


def course_log(clock):
    log = Course.generate().log(learners=12, answers=60)
    gaps = np.random.default_rng(0).choice([20, 3 * HOUR, 4 * DAY], len(log), p=[0.8, 0.1, 0.1])
    return log.assign(time=pd.to_timedelta(gaps.cumsum(), "s")) if clock else log


def number(model, *questions):
    return (model.vocabulary.questions.get_indexer(questions) + 1).astype(np.int32)


def learners(model, count=1, pretest=(), answer=1):
    room = Classroom(Asker(model, model.vocabulary.usual), model.start(count, RNG))
    for question in number(model, *pretest):
        room.step(Choice(question.repeat(count), answers=np.full(count, answer, np.int8)))
    return room


def chances(room, questions):
    return np.array([room.p_correct(q.repeat(room.size)) for q in number(room.tracer, *questions)])


def gain_over_idling(model, pretest, answer, drill, exam):
    """Exactly: over every way to answer the drill, each weighed by its probability."""
    ways = np.array(list(itertools.product([0, 1], repeat=len(drill))), np.int8)
    room, weights = learners(model, len(ways), pretest, answer), np.ones(len(ways))
    for question, answers in zip(number(model, *drill), ways.T.copy(), strict=True):
        p = room.p_correct(question.repeat(len(ways)))
        weights *= np.where(answers, p, 1 - p)
        room.step(Choice(question.repeat(len(ways)), answers=answers))
    idle = learners(model, 1, pretest, answer)
    idle.wait(np.array([len(drill) * model.pace]))
    return chances(room, exam) @ weights - chances(idle, exam)[:, 0]


PRETEST = ["adding-1", "angles-2", "adding-3"]
OWN, OTHER = [f"adding-{n}" for n in range(1, 8)], ["angles-2", "charts-1", "volumes-3"]
DRILLS = [["adding-1"] * 7, OWN]
everywhere = pytest.mark.parametrize(
    ("clock", "answer", "seed"), [(False, 1, 0), (False, 0, 1), (True, 1, 2), (True, 0, 3)]
)


def test_an_update_has_the_moments_of_the_exact_posterior():
    """Ability and two own traits, whose means lean on a grasp, by quadrature."""
    loadings, lean = np.array([0.8, 0.7, -0.4]), np.array([-0.5, 0.3, 0.2])
    ease, lift, grasped, guess, span = -0.3, 1.2, 0.35, 0.15, 0.8
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    *rests, grasp = np.stack(np.meshgrid(nodes, nodes, nodes, [0, 1])).reshape(4, -1)
    prior = np.einsum("i,j,k,l", weights, weights, weights, [1 - grasped, grasped]).ravel()
    prior, traits = prior / prior.sum(), np.array(rests) + lean[:, None] * grasp
    right = guess + span * ndtr(ease + loadings @ traits + lift * grasp)

    def moments(weights):
        """As a belief, and the probability of a grasp."""
        every = np.vstack([traits, grasp])
        mean, covariance = np.average(every, 1, weights), np.cov(every, aweights=weights, bias=True)
        return np.vstack([covariance[:3, :3], mean[:3], covariance[3, :3]]), mean[3]

    def lane(values):
        return torch.tensor(np.array(values, float))[..., None]

    item = belief.Item(
        *map(lane, (ease, 1, lift, loadings, np.ones(3), np.ones((5, 1)), np.zeros(3))),
        *map(lane, (np.zeros((ASIDE + 1, 1)), [1], [grasped], [1], np.ones((5, 1)))),
    )
    before = belief.look(lane(moments(prior)[0]), 0 * item.recalled, item)
    assert_allclose(evidence.chance(before.seen, guess, span), prior @ right, atol=1e-5)
    for answer, likelihood in enumerate([1 - right, right]):
        after, memory = belief.update(before, item, evidence.offset(answer, guess, span))
        exact, exact_grasp = moments(prior * likelihood)
        assert_allclose(after.squeeze(), exact, atol=2e-5)
        assert_allclose(memory[ASIDE], exact_grasp, atol=2e-5)
        intercepts, slopes, explained = memory[:ASIDE].view(3, 2).numpy()
        assert_allclose(intercepts + slopes * exact[MEAN, 0], exact[MEAN, 1:], atol=2e-5)
        assert_allclose(slopes * exact[0, 0], exact[0, 1:], atol=2e-5)
        assert_allclose(1 - explained + slopes**2 * exact[0, 0], exact.diagonal()[1:], atol=2e-5)


def test_a_grasp_alone_is_traced_as_by_hand():
    """With no traits it is Bayesian knowledge tracing."""
    model, _ = drawn(course_log(False))
    weights = model.weights
    for part in (weights.skills.stored, weights.questions.stored, weights.loadings):
        part[:] = 0
    weights.log_ability[:], weights.log_own[:], weights.grasp_log_lifetime[:] = -20, -20, 20
    weights.learning[:], weights.learning[0] = 0, 3
    table, at = model.describe(model.vocabulary.usual), number(model, "adding-1")[0]
    weight, place = table["learning"][0, 0], model.units.staying - 1
    ease = table["ease"][at] - weight * table["usual"][at, 0]
    z = np.array([ease, ease + table["lift"][at]]) / table["noise"][at].item() ** 0.5
    right = table["guess"][at].item() + table["span"][at].item() * ndtr(z)
    missed = np.exp(-(weight * table["grasp_speeds"][at, place]).item())
    known, room = table["at_first"].item(), learners(model)
    for answer in (0, 0, 1, 0, 1, 1, 1):
        assert_allclose(chances(room, ["adding-1"]), right @ [1 - known, known], atol=1e-4)
        room.step(Choice(np.array([at]), answers=np.array([answer], np.int8)))
        joint = np.array([1 - known, known]) * (right if answer else 1 - right)
        known = 1 - missed * joint[0] / joint.sum()
    assert missed < 0.99 and known > 0.7


def test_a_drill_on_an_easy_skill_with_strong_traits_does_no_harm():
    """Where own and drifting traits vie for the same evidence, it must not count twice."""
    model, _ = drawn(course_log(False), learns=False)
    weights = model.weights
    weights.log_own += 1.5
    weights.loadings *= 4
    weights.ease += 3
    assert chances(learners(model), OWN).mean() > 0.7
    assert abs(gain_over_idling(model, [], 1, OWN, OWN).mean()) < ON_OWN


@everywhere
def test_answers_are_only_evidence(clock, answer, seed):
    """Where nobody learns, a learner's own answers are expected to change nothing."""
    model, _ = drawn(course_log(clock), seed, learns=False)
    assert (chances(learners(model, 1, PRETEST, 1), OWN) > chances(learners(model), OWN)).all()
    for drill in DRILLS:
        gains = gain_over_idling(model, PRETEST, answer, drill, OWN + OTHER)
        assert abs(gains).max() < ON_OWN


@everywhere
def test_practice_helps_its_own_skill_and_no_other(clock, answer, seed):
    """So being asked again, or asked easy questions, says nothing of a learner."""
    model, _ = drawn(course_log(clock), seed)
    for drill in DRILLS:
        assert gain_over_idling(model, PRETEST, answer, drill, OWN).min() > 0
        assert abs(gain_over_idling(model, PRETEST, answer, drill, OTHER)).max() < ON_OTHERS


@pytest.fixture(scope="module")
def timed():
    return drawn(course_log(True), edges=[("counting", "adding")])[0]


def curves_after(model, questions, times):
    """Of the last question. Answers take no time here, so that one can be left out."""
    items, offsets = number(model, *questions), np.array([0, len(times)])
    waits = np.diff(times, prepend=0).astype(np.float32)
    asked = Sequences(model.vocabulary.usual, items, 0 * items, offsets, np.zeros(1), waits)
    practice = History.of(asked, model.units, model.curves, pace=0).practice
    ones = torch.ones_like(practice.gaps)
    return model.curves.read(practice, ones, ones, model.units)[:, -1].numpy()


practices = st.lists(
    st.tuples(st.sampled_from(["adding-1", "adding-2", "counting-1"]), st.floats(0, 16)),
    min_size=1,
    max_size=8,
)


@given(practices, st.integers(0, 7), st.floats(0, 18))
def test_no_curve_falls_with_more_practice_or_rises_with_time(timed, done, skipped, delay):
    questions = np.array([question for question, _ in done] + ["adding-1"])
    times = np.cumsum([np.exp(log_gap) for _, log_gap in done] + [1]).round()
    kept = np.arange(len(times)) != skipped % len(done)
    whole = curves_after(timed, questions, times)
    assert (whole >= curves_after(timed, questions[kept], times[kept]) - 1e-5).all()
    times[-1] += np.exp(delay)
    assert (whole >= curves_after(timed, questions, times) - 1e-5).all()


def test_spaced_practice_outlasts_massed(timed):
    spaced, massed = (
        curves_after(timed, ["adding-1"] * 5, [0, gap, 2 * gap, 3 * gap, 3 * gap + 30 * DAY])
        for gap in (DAY, 60)
    )
    is_spaced = timed.curves.kinds[timed.curves.used(timed.units)] == "spaced"
    assert (spaced > 2 * massed)[is_spaced].all()


def test_time_fades_what_was_learned(timed):
    room, gains = learners(timed, 2), []
    for _ in range(5):
        room.step(Choice(np.array([*number(timed, "adding-1"), 0], np.int32)), np.zeros(2, "f"))
    state = room.settle()
    state["belief"][:], state["memory"][..., :ASIDE] = timed.start(1, RNG)["belief"], 0
    for wait in (0, HOUR, DAY, 100 * DAY):
        room.wait(np.full(2, wait))
        gains.append(-np.diff(chances(room, ["adding-1"])).item())
    assert (np.diff(gains) < 0).all() and gains[-1] > 0


def test_practice_on_a_prerequisite_prepares_for_its_skill_alone(timed):
    model = copy.deepcopy(timed)
    model.weights.learning[:] = torch.tensor(model.curves.kinds == "prepared")
    alone, prepared = (
        gain_over_idling(model, [], 1, first + ["adding-1"] * 2, ["adding-2", "angles-1"])
        for first in (["charts-1"] * 5, ["counting-1"] * 5)
    )
    assert abs(alone).max() < ON_OWN and abs(prepared[1]) < ON_OTHERS
    assert prepared[0] > 0.05


def test_an_unseen_question_has_the_difficulty_given_in_every_world():
    model, sequences = drawn(course_log(False))
    model.after_fit(sequences)
    difficulty = np.array([0.002, 0.3, 0.9, 0.999])
    bank = Bank(np.zeros(4, np.int64), np.array([[1], [2], [3], [0]]), difficulty)
    room = Classroom(Asker(model, bank), model.start(4, RNG))
    room.assume(np.array([0, 7, 20, 63]))
    assert_allclose(1 - room.p_correct(np.arange(4, dtype=np.int32)), difficulty, atol=1e-5)


def test_shifting_ability_moves_every_question_by_its_loading(timed):
    room, table = learners(timed, 3, PRETEST), timed.describe(timed.vocabulary.usual)
    room.shift_ability(np.array([-1, 0, 1]))
    items = number(timed, "adding-1").repeat(3)
    seen = timed._look(room.settle(), room.ask(items)).outlook.seen
    means = (seen.without / seen.sharpness).numpy()
    assert_allclose(np.diff(means), table["loadings"][items[0], 0].item(), atol=1e-5)


def test_the_tables_hold_what_new_learners_do(timed):
    table = timed.tables()["questions"].set_index("question").loc[OWN]
    assert_allclose(1 - table["difficulty"], chances(learners(timed), OWN)[:, 0], atol=1e-5)
    assert timed.tables()["prerequisites"].to_numpy().tolist() == [["counting", "adding"]]


def test_the_kernel_equals_training_with_prerequisites_in_a_sized_state():
    edges = [("counting", "adding"), ("lengths", "adding"), ("adding", "areas")]
    model, sequences = drawn(course_log(True), edges=edges)
    model.weights.learning[:] = 0.1
    few = sequences.select(slice(2))
    sized = model.sized_for(few)
    assert sized.bytes_per_learner < model.bytes_per_learner
    for each in (model, sized):
        assert_allclose(Stepped.forward(each, few), Network.forward(model, few), atol=2e-5)
    assert_allclose(model(few), Network.forward(model, few), atol=2e-5)


def on_tensors(model, sequences):
    """The step that other devices take, on sequences of one length. Also the state after them."""
    state, p = model.start(len(sequences), RNG), []
    flat = sequences.items, sequences.waits, sequences.answers
    for items, waits, answers in zip(*(a.reshape(len(sequences), -1).T for a in flat), strict=True):
        questions = model.ask(sequences.bank, items)
        model.elapse(state, torch.tensor(waits))
        p.append(model.predict_on_tensors(state, questions))
        model.observe_on_tensors(state, questions, torch.tensor(answers))
    return torch.stack(p, 1).flatten(), state


def test_the_step_on_tensors_equals_the_kernel(timed):
    sequences = timed.vocabulary.encode(read(course_log(True)).frame).sequences
    assert_allclose(on_tensors(timed, sequences)[0], timed(sequences), atol=2e-5)


@pytest.fixture(scope="module")
def flashcards():
    """Each learner has 30 cards of their own, and sees each three times."""
    rng = np.random.default_rng(0)
    cards = rng.permuted(np.tile(np.arange(6000).reshape(200, 30), 3), axis=1).ravel()
    log = {"learner": cards // 30, "question": cards, "correct": rng.integers(2, size=len(cards))}
    return pd.DataFrame(log)


@pytest.mark.parametrize("topics", [False, True])
def test_a_large_deck_takes_little_state_and_loses_nothing(flashcards, topics):
    log = flashcards.assign(skill=flashcards["question"] % 2) if topics else flashcards
    model, sequences = drawn(log)
    assert model.units.slots < 300
    few = sequences.select(slice(20))
    for p in (Stepped.forward(model, few), on_tensors(model, few)[0]):
        assert_allclose(p, model(few), atol=2e-5)


def test_a_full_state_drops_the_cards_left_longest(flashcards):
    model, _ = drawn(flashcards)
    model.units.slots = 17  # one bucket
    cards = [str(card) for card in range(20)]
    bank, items = model.vocabulary.usual, number(model, *cards)
    asked = Sequences(bank, items, np.ones(20, np.int8), np.array([0, 20]), np.zeros(1))
    for state in (learners(model, 1, cards).settle(), on_tensors(model, asked)[1]):
        assert sorted(state["held"][0, 1:].tolist()) == sorted(bank.skills[items[4:], 0])


def test_one_long_history_trains_in_many_lanes_and_loses_nothing(flashcards):
    model, sequences = drawn(flashcards[:1500].assign(learner=0))
    p, lanes = np.full(len(sequences.items), np.nan), set()
    for chunk in model.batches(sequences, 512, 32, np.random.default_rng(0)):
        p[chunk.positions[chunk.real]] = model.logits(chunk).sigmoid()[chunk.real]
        lanes.add(chunk.items.shape[1])
    assert min(lanes) >= 20
    assert_allclose(p, model(sequences), atol=2e-5)


def test_a_step_and_a_gradient_never_leave_the_device(timed, flashcards):
    """The meta device has no values, so a copy to the host fails."""
    deck, sequences = drawn(flashcards)
    for model in (copy.deepcopy(timed).to("meta"), deck.to("meta")):
        state, ones = model.start(3, RNG), torch.ones(3, device="meta")
        questions = model.ask(model.vocabulary.usual, np.arange(3))
        model.assume(state, ones.long())
        model.shift_ability(state, ones)
        model.elapse(state, ones)
        model.observe(state, questions, ones.to(torch.int8))
        assert model.predict(state, questions).is_meta
    chunk = next(deck.train().requires_grad_().batches(sequences.cut(sequences.starts[:2], 2), 24))
    deck.loss(chunk).backward()
    assert deck.weights.learning.grad.is_meta
