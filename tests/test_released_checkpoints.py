"""Checkpoints that a release saved must open in every later one, and predict what they did."""

import json

import pytest
from numpy.testing import assert_allclose

import ktsim
from ktsim.checkpoint import FORMAT_VERSION
from tests.helpers import EXAMPLES, ROOT

SAVED = sorted((ROOT / "tests/checkpoints").glob("v*/*.ckpt"))


def test_the_current_format_has_samples():
    assert f"v{FORMAT_VERSION}" in {path.parent.name for path in SAVED}


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_predictions_are_unchanged(path):
    expected = json.loads((path.parent / "predictions.json").read_text())[path.stem]
    assert_allclose(ktsim.load(path).predict(EXAMPLES / "pretest.csv"), expected, atol=1e-5)
