"""What every model in conf/model/ must do."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ktsim
from ktsim.contract import check_fitted
from ktsim.models.compiled import Compiled
from ktsim.tutoring import rules
from tests.helpers import MODELS, SMALL, table_of
from tests.pretend_gpu import PretendGPU

VARIANTS = {
    "dkt-question": {"embedding": "question"},
    "dkt-joint-gru": {"embedding": "joint", "cell": "gru"},
    "dkt-tanh-compressed": {"cell": "tanh", "compressed_size": 8},
    "dkt-regularised": {"reconstruction": 0.1, "waviness_l1": 0.003, "waviness_l2": 3.0},
    "dkt_plus-question": {"embedding": "question"},
    "dkt_plus-skill": {"embedding": "skill"},
}


@pytest.fixture(scope="module", params=[*MODELS, *VARIANTS])
def model(request, fitted, log):
    if request.param in MODELS:
        return fitted(request.param)
    name = request.param.partition("-")[0]
    return ktsim.fit(
        log,
        name,
        trainer={"max_epochs": 1},
        closed_loop={"budget": 0},
        **SMALL[name],
        **VARIANTS[request.param],
    )


@pytest.fixture(scope="module")
def few(log):
    return log[log["learner"].isin(log["learner"].unique()[:5])]


def test_the_contract(model, log):
    check_fitted(model, log)


def test_answers_matter(model, few):
    flipped = few.assign(correct=1 - few["correct"])
    assert model.predict(few).std() > 0.002
    assert abs(model.predict(flipped) - model.predict(few)).max() > 1e-4


def test_padding_batch_size_and_order_change_nothing(model, log):
    number = pd.factorize(log["learner"])[0]
    ragged = log[(log.groupby("learner").cumcount() <= 2 * number) & (number < 33)]
    together = pd.Series(model.predict(ragged), ragged.index)
    interleaved = ragged.iloc[
        np.argsort(ragged.groupby("learner").cumcount() - number[ragged.index] / 100)
    ]
    assert_allclose(model.predict(interleaved), together[interleaved.index], atol=2e-5)
    for learner in ragged["learner"].unique()[[0, 7, 32]]:
        alone = ragged[ragged["learner"] == learner]
        assert_allclose(model.predict(alone), together[alone.index], atol=2e-5)


def test_simulation_is_prediction_fed_its_own_answers(model, few, monkeypatch):
    monkeypatch.setattr(model.tracer, "worlds", 1)  # `predict` goes by the best guess
    lengths = dict(zip(few["learner"].unique(), [1, 20, 5, 14, 20], strict=True))
    in_pretest = few.groupby("learner").cumcount() < few["learner"].map(lengths)
    pretest, questions = few[in_pretest], few[~in_pretest][["learner", "question"]]
    responses = model.simulate(pretest, questions, samples=2).query("sample == 1")
    replayed = model.predict(pd.concat([pretest, responses[["learner", "question", "correct"]]]))
    assert_allclose(responses["p_correct"], replayed[len(pretest) :], atol=2e-5)


def test_answering_is_observing_ones_own_answer(model, few):
    answering, observing = model.start(few), model.start(few)
    for question in model.questions[:8].repeat(2):
        observing.observe(question, answering.answer(question))
    assert_allclose(*(each.p_correct(question) for each in (answering, observing)), atol=2e-5)


def test_blocks_and_threads_change_nothing(model, few, monkeypatch):
    def simulate():
        learners = ktsim.Simulator(model.checkpoint).start(few)
        learners.observe("adding-1", [0, 1, 1, 0, 1])
        answers = [learners.answer(model.questions[at : at + 5]) for at in range(4)]
        responses = model.simulate(few, model.questions[:6], samples=3)
        return answers, learners.mastery(), responses["p_correct"], responses["correct"]

    whole = simulate()
    monkeypatch.setitem(vars(model.tracer), "learners_per_block", 2)
    monkeypatch.setattr(type(model.tracer), "learners_per_block", 2)
    monkeypatch.setattr(type(model.tracer), "blocks_at_once", 2)
    for expected, found in zip(whole, simulate(), strict=True):
        assert_allclose(found, expected, atol=2e-5)


def test_a_fork_is_independent(model, few):
    learners = model.start(few)
    before, twin = learners.p_correct("adding-1"), learners.fork()
    for _ in range(3):
        twin.observe("adding-1", 0)
    assert_array_equal(learners.p_correct("adding-1"), before)
    assert abs(twin.p_correct("adding-1") - before).max() > 1e-5


def test_checkpoint_and_learners_round_trip(model, few, tmp_path):
    learners = model.start(few, seed=3)
    model.save(tmp_path / "model.ckpt")
    learners.save(tmp_path / "class.pt")
    assert torch.load(tmp_path / "model.ckpt", weights_only=True)["format_version"] == 2
    loaded = ktsim.load(tmp_path / "model.ckpt")
    assert_array_equal(loaded.predict(few), model.predict(few))
    restored = loaded.restore(tmp_path / "class.pt")
    for question in model.questions[:6]:
        assert_array_equal(restored.answer(question), learners.answer(question))
    pd.testing.assert_frame_equal(restored.mastery(), learners.mastery())


def test_unseen_questions_fall_back_on_their_skills(model, few):
    learners = model.start(few)
    easy, hard = (
        learners.p_correct("new", skill=skill) for skill in ("counting", "fractions~~angles")
    )
    assert abs(easy - hard).max() > 1e-4
    p = model.predict(few.assign(question="new", skill="also new"))
    assert ((p > 0) & (p < 1)).all()


def test_mastery_and_influence_are_in_the_users_ids(model, few):
    mastery, influence = model.start(few).mastery(), model.influence()
    assert list(mastery.index) == list(few["learner"].unique())
    assert list(mastery.columns) == list(influence.index) == list(model.skills)
    assert ((mastery >= 0) & (mastery <= 1)).all(axis=None)
    assert influence.abs().to_numpy().diagonal().max() > 0


def on_gpu_as_on_cpu(model, few, path):
    model.save(path)
    if isinstance(model.tracer, Compiled):
        with pytest.raises(ktsim.KtsimError, match="CPU alone"):
            ktsim.load(path, "cuda")
        return None
    gpu, pretest = ktsim.load(path, "cuda"), few.groupby("learner").head(2)
    state = gpu.tracer.start(1, np.random.default_rng(0))
    assert {part.device.type for part in state.values()} == {"cuda"}
    for job in (
        lambda m: m.predict(pretest),
        lambda m: m.simulate(pretest, ["adding-1"] * 2)["p_correct"],
    ):
        assert_allclose(job(gpu), job(model), atol=1e-3)
    return gpu


def test_a_pretend_gpu_is_refused_or_agrees_with_the_cpu(model, few, tmp_path):
    PretendGPU().run(lambda: on_gpu_as_on_cpu(model, few, tmp_path / "model.ckpt"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_real_gpu_is_refused_or_keeps_the_contract(model, log, few, tmp_path):
    if gpu := on_gpu_as_on_cpu(model, few, tmp_path / "model.ckpt"):
        check_fitted(gpu, log)
        assert gpu.teach(rules.in_a_row(2, most=3), 2).equals(
            model.teach(rules.in_a_row(2, most=3), 2)
        )


@pytest.mark.parametrize("name", MODELS)
def test_four_learners_and_degenerate_skills(name):
    """One skill is always wrong, one always right, and one gets worse with practice."""
    answers = np.tile([0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0], (4, 1))
    log = table_of(answers, np.repeat(["never", "always", "fading"], 4))
    model = ktsim.fit(log, name, trainer={"max_epochs": 2}, **SMALL.get(name, {}))
    p = model.predict(log)
    assert ((p > 0) & (p < 1)).all()
    assert model.start(log).mastery().notna().all(axis=None)


@pytest.mark.parametrize("name", ["hybrid", "bkt_f", "best_lr", "sakt"])
def test_a_sequence_of_50000_answers(name, fitted, log):
    long = log.sample(50_000, replace=True, random_state=0).assign(learner="marathon")
    p = fitted(name).predict(long)
    assert ((p > 0) & (p < 1)).all()
    assert_allclose(p[:300], fitted(name).predict(long[:300]), atol=2e-5)
