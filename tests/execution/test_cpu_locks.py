from concurrent.futures import ThreadPoolExecutor

from concurrency_helpers import PeakUsageTracker

from foldwise.execution import cpu_locks


def test_lock_cpus_from_many_threads_never_exceeds_cpu_count(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_locks, "_get_cpu_lock_paths", lambda: tuple(tmp_path / name for name in "abc"))
    tracker, cpu_counts = PeakUsageTracker(), [2, 2, 1, 3, 1, 2]

    def hold_cpus(cpu_count):
        with cpu_locks.lock_cpus(cpu_count, lambda: None):
            return tracker.hold_amount(cpu_count)

    with ThreadPoolExecutor(len(cpu_counts)) as pool:
        assert list(pool.map(hold_cpus, cpu_counts)) == cpu_counts
    assert tracker.peak == 3
