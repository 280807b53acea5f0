import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
import torch

from ktsim.threads import in_threads, streamed


def test_results_keep_their_order_when_later_work_ends_first():
    def work(item):
        time.sleep(0.02 * (4 - item))
        return item, threading.get_ident()

    for results in (in_threads(work, range(4), 3), list(streamed(work, range(4), 3))):
        items, threads = zip(*results, strict=True)
        assert items == (0, 1, 2, 3)
        assert len(set(threads)) == 3


def test_a_stream_runs_only_a_little_ahead_of_its_reader():
    endless = count()
    assert list(islice(streamed(str, endless, 2), 5)) == list("01234")
    assert next(endless) == 7


def test_an_error_reaches_the_caller_and_torch_keeps_its_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert in_threads(lambda _: torch.get_num_threads(), range(2)) == [1, 1]
        with pytest.raises(ZeroDivisionError):
            list(streamed(lambda item: 1 / item, [1, 0, 2], 2))
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(usual)


def test_work_may_share_out_work_of_its_own():
    assert in_threads(lambda n: sum(in_threads(abs, range(n), 2)), [3, 4, 5], 2) == [3, 6, 10]


def test_no_work_goes_on_after_an_error():
    begun, ended = threading.Event(), []

    def work(item):
        if item == 0:
            begun.wait()
            raise ValueError
        begun.set()
        time.sleep(0.05)
        ended.append(item)

    with pytest.raises(ValueError):
        in_threads(work, range(2), 2)
    assert ended == [1]
