from types import SimpleNamespace

from foldwise.auto.nested_fits import NestedFitTracker


def create_runs(**seconds):
    return {name: SimpleNamespace(record={"kind": "ridge", "seconds": value}) for name, value in seconds.items()}


def test_tracker_starts_only_if_all_nested_fits_take_a_small_part_of_the_time(project):
    tracker = NestedFitTracker(project.write_competition().create_builder().competition, worker_count=2)
    runs = create_runs(fast=2, slow=10)
    assert tracker.list_pending_models(runs, remaining_seconds=30) == []
    assert tracker.list_pending_models(runs, remaining_seconds=40) == ["slow", "fast"]
    tracker.record_result("slow", is_nested=True)
    assert tracker.list_pending_models(runs, remaining_seconds=1) == ["fast"]
    assert not tracker.is_complete(runs)
    tracker.record_result("fast", is_nested=True)
    assert tracker.is_complete(runs)


def test_tracker_after_a_failure_stops(project):
    tracker = NestedFitTracker(project.write_competition().create_builder().competition, worker_count=2)
    runs = create_runs(fast=2, slow=10)
    assert tracker.list_pending_models(runs, remaining_seconds=40)
    tracker.record_result("slow", is_nested=False)
    assert not tracker.list_pending_models(runs, remaining_seconds=40)
    assert not tracker.is_active
