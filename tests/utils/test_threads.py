import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from concurrency_helpers import PeakUsageTracker

from foldwise.utils import system_resources
from foldwise.utils.system_resources import assign_cpu_count, get_cpu_count
from foldwise.utils.threads import map_ahead, map_in_threads, map_on_cores

LARGE_SIZE = 1 << 20


def test_map_in_threads_keeps_order_and_thread_limit():
    tracker = PeakUsageTracker()
    results = map_in_threads(lambda index: index * tracker.hold_amount(1, 0.01 * (index % 3)), range(9), 3)
    assert list(results) == list(range(9))
    assert tracker.peak <= 3


def test_map_in_threads_with_failing_item_raises_without_waiting_for_earlier_items():
    release_event, finished_event = threading.Event(), threading.Event()

    def fail_or_block(should_fail):
        if should_fail:
            raise ValueError("expected failure")
        release_event.wait(60)
        finished_event.set()

    with pytest.raises(ValueError, match="expected failure"):
        list(map_in_threads(fail_or_block, [False, True], 2))
    assert not finished_event.is_set()
    release_event.set()


def test_map_on_cores_gives_each_item_the_context_and_a_fraction_of_the_cores():
    def describe_call(_):
        return get_cpu_count(), np.geterr()["over"], threading.current_thread() is threading.main_thread()

    with assign_cpu_count(8), np.errstate(over="ignore"):
        assert set(map_on_cores(describe_call, range(3), LARGE_SIZE)) == {(2, "ignore", False)}
        assert set(map_on_cores(describe_call, range(3), 100)) == {(8, "ignore", True)}


def test_map_on_cores_keeps_order_and_computes_few_items_ahead():
    started = []
    with assign_cpu_count(2):
        results = map_on_cores(lambda index: started.append(index) or index, range(50), LARGE_SIZE)
        assert next(results) == 0
    assert len(started) <= 5
    assert list(results) == list(range(1, 50))


def test_map_on_cores_from_several_threads_shares_the_cores_of_the_process(monkeypatch):
    monkeypatch.setattr(system_resources, "_resource_limits", (3, 1e9))
    tracker = PeakUsageTracker()

    def map_items(_):
        return sum(map_on_cores(lambda _: tracker.hold_amount(1, 0.005), range(6), LARGE_SIZE))

    assert list(map_in_threads(map_items, range(4), 4)) == [6] * 4
    assert tracker.peak <= 3


def test_map_ahead_yields_in_order_and_takes_few_items_in_advance():
    items = iter(range(100))
    with ThreadPoolExecutor(4) as pool:
        results = map_ahead(partial(pool.submit, str), items, itertools.repeat(3))
        assert [next(results) for _ in range(20)] == list(map(str, range(20)))
    assert next(items) == 22


def test_map_ahead_raises_an_error_of_the_items_after_all_earlier_results():
    results, items = [], (1 // (10 - index) for index in range(20))
    with ThreadPoolExecutor(4) as pool, pytest.raises(ZeroDivisionError):
        results.extend(map_ahead(partial(pool.submit, abs), items, itertools.repeat(8)))
    assert len(results) == 10
