"""Input past a limit is refused before the work that the limit is there to spare."""

import gzip
import tracemalloc

import pandas as pd
import pytest

import ktsim
from ktsim import limits
from ktsim.data.reading import delimited

LONG = "learner,question,correct\n", "ann,q1,1\n"
MATRIX = "learner,q1,q2,q3,q4,q5\n", "ann,1,0,1,0,1\n"
LISTS = "uid,concepts,responses\n", '7,"1,2,3,4,5","1,0,1,0,1"\n'
JSON_LINES = "", '{"learner": "ann", "question": "q1", "correct": 1}\n'
THREE_LINES = "", "3\n1,2,3\n1,0,1\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 1000)
    monkeypatch.setattr(limits, "PARSED_BYTES", 10_000)

    def read(layout, rows):
        header, row = layout
        (path := tmp_path / "log.txt.gz").write_bytes(gzip.compress((header + row * rows).encode()))
        return ktsim.read_log(path)

    return read


@pytest.mark.parametrize(
    ("layout", "rows", "message"),
    [
        (LONG, 1001, "rows: 1,001 is past"),
        (MATRIX, 201, "cells: 1,005 is past"),
        (JSON_LINES, 300, "10,000 bytes"),
        (THREE_LINES, 800, "10,000 bytes"),
    ],
)
def test_a_compressed_file_is_refused_unloaded(read, monkeypatch, layout, rows, message):
    load = delimited._Body._read

    def bounded(body, places, *rest, **named):
        assert rows * len(places) <= limits.ROWS
        return load(body, places, *rest, **named)

    monkeypatch.setattr(delimited._Body, "_read", bounded)
    with pytest.raises(ktsim.KtsimError, match=message):
        read(layout, rows)


def test_the_limit_itself_is_read_and_answers_in_lists_count(read):
    assert len(read(LONG, 1000)) == len(read(LISTS, 200)) == 1000
    with pytest.raises(ktsim.KtsimError, match="1,005 is past"):
        read(LISTS, 201)


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 keeps text as objects")
@pytest.mark.parametrize(
    ("learners", "samples", "message"), [(10**8, 1, "New learners"), (10**6, 201, "in memory")]
)
def test_too_many_responses_are_refused_in_little_memory(fitted, learners, samples, message):
    model = fitted("bkt")
    tracemalloc.start()
    try:
        with pytest.raises(ktsim.KtsimError, match=message):
            model.simulate(learners, model.questions[:1], samples)
        assert tracemalloc.get_traced_memory()[1] < 40e6  # a million ids as objects take 100 MB
    finally:
        tracemalloc.stop()
