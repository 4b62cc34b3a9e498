import statistics

from optuna.trial import TrialState

from foldwise.search.space import SearchSpace
from foldwise.search.trial_scheduler import TrialScheduler, compute_pruning_rungs


def test_sampler_after_startup_trials_converges_on_optimum():
    scheduler = TrialScheduler(SearchSpace({"x": {"low": 0.0, "high": 1.0}}, "test"), {}, 60, None)
    distances = []
    while trial := scheduler.get_next_trial():
        trial.error = abs(trial.params.get("x", 0) - 0.8)
        distances.append(trial.error)
        scheduler.finish_trial(trial, TrialState.COMPLETE)
    # With random sampling, the median would be 0.3.
    assert statistics.median(distances[30:]) < 0.15


def test_pruning_rungs_are_below_the_fold_count():
    assert [compute_pruning_rungs(count) for count in (1, 3, 5, 15)] == [(), (1, 2), (1, 2, 3, 4), (1, 2, 4, 8)]


def test_first_threshold_falls_to_the_loss_of_the_last_promoted_rank():
    scheduler = TrialScheduler(SearchSpace({"x": {"low": 0.0, "high": 1.0}}, "test"), {}, 8, None, 4)
    *earlier_trials, trial = (scheduler.get_next_trial() for _ in range(8))
    threshold, values = scheduler.track_first_threshold(trial), []
    for earlier_trial, loss in zip(earlier_trials[::-1], [5, 7, 3, 6, 1, 9, 2], strict=True):
        scheduler.report_loss(earlier_trial, loss)
        values.append(threshold.value)
    assert values == [float("inf"), 7, 5, 5, 3, 3, 2]
    assert scheduler.wait_for_threshold(trial, 1) == 2
