"""Which ensemble runs of release 0.1.0 are still current, and which keep their fitted state but need a new score."""

from collections.abc import Iterator

from foldwise.competition.competition import Competition
from foldwise.ensembles.cross_fit_plans import is_small_table
from foldwise.ensembles.spec import Ensemble
from foldwise.models.learners import LEARNERS
from foldwise.models.runs import Run


def iter_released_runs(
    ensemble: Ensemble, member_keys: dict[str, str], competition: Competition
) -> Iterator[tuple[Run, int]]:
    """Yield each run of `ensemble` over `member_keys` that the release stored for `competition`, and its revision."""
    for revision in (ensemble.method.revision, *ensemble.method.compatible_revisions):
        if run := Run.find_by_key(competition.store, ensemble.compute_released_key(member_keys, revision)):
            yield run, revision


def find_run_with_valid_state(ensemble: Ensemble, member_keys: dict[str, str], competition: Competition) -> Run | None:
    """Return a released run of `ensemble` over `member_keys` whose fitted state is valid for `competition`, if any."""
    runs = iter_released_runs(ensemble, member_keys, competition)
    return next((run for run, revision in runs if _is_state_valid(ensemble, revision, competition)), None)


def is_released_score_valid(ensemble: Ensemble, revision: int, competition: Competition) -> bool:
    """Return whether the release gave `ensemble`, under its method's `revision`, a valid score on `competition`."""
    if not ensemble.method.is_supervised:
        return True
    folds = competition.folds
    is_biased = folds.is_temporal or (folds.is_cross_validated and is_small_table(competition))
    return not is_biased and _is_state_valid(ensemble, revision, competition)


def _is_state_valid(ensemble: Ensemble, revision: int, competition: Competition) -> bool:
    # The first stack stopped early on random rows, which could share a group, a time or a row with its training rows.
    method, folds = ensemble.method, competition.folds
    if revision != 1 or ensemble.kind != "stack" or (folds.repeat_count == 1 and folds.splitter.has_independent_rows):
        return True
    settings = method.dump_settings()
    if settings["kind"] not in LEARNERS:
        return True
    learner = LEARNERS[settings["kind"]].model_construct(**settings["params"])
    return not learner.stops_early
