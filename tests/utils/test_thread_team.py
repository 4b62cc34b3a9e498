import numpy as np
import pytest
from numba import njit

from foldwise.utils.thread_team import get_thread_range, run_team, start_team, wait_for_team


@njit(nogil=True)
def rotate_values(barrier, thread_index, values, step_count, failing_index):
    start, stop = get_thread_range(barrier, thread_index, values.shape[1])
    for step in range(step_count):
        if thread_index == failing_index and step == 3:
            raise ValueError("planted")
        for index in range(start, stop):
            values[(step + 1) % 2, index] = values[step % 2, index - 1]
        wait_for_team(barrier)


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_run_team_shows_each_phase_to_every_thread(thread_count):
    values = np.tile(np.arange(7), (2, 1))
    run_team(thread_count, rotate_values, values, 500, -1)
    assert values[0].tolist() == np.roll(np.arange(7), 500).tolist()


@pytest.mark.parametrize("failing_index", [0, 2])
def test_run_team_raises_the_exception_of_any_thread(failing_index):
    with pytest.raises(ValueError, match="planted"):
        run_team(3, rotate_values, np.zeros((2, 7), np.int64), 10, failing_index)


def test_start_team_stops_waiting_threads_on_exit():
    values = np.tile(np.arange(6), (2, 1))
    with start_team(2, rotate_values, values, 10**15, -1) as barrier:
        rotate_values(barrier, 0, values, 2, -1)
    assert values[0].tolist() == np.roll(np.arange(6), 2).tolist()
