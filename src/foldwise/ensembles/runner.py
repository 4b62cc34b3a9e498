"""Running an ensemble. Its stored predictions are cross-fitted, so its score is comparable with a model's."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.ensembles.cross_fit_plans import create_nested_plan, create_plan
from foldwise.ensembles.member_predictions import MemberPredictionStore
from foldwise.ensembles.released_runs import find_run_with_valid_state
from foldwise.ensembles.spec import Ensemble
from foldwise.ensembles.split_fits import FittedBlend
from foldwise.execution.executor import Executor
from foldwise.models.averaging_gain import compute_smooth_loss, select_sample_positions
from foldwise.models.postprocessed_runs import add_postprocessing
from foldwise.models.run_record import RunMetadata
from foldwise.models.runs import Run, RunPredictions
from foldwise.storage.columns import take_rows, to_numpy_index
from foldwise.storage.pickles import dump_object, load_object

_STATE_FILE_NAME = "final.model"
# The loss of a fit to all rows lies between the in-sample loss and that of fits to a sixth of the rows. With an excess
# loss inversely proportional to the row count, it is this fraction of the way to the first.
_PESSIMISM_FRACTION = 0.7
_MAX_PESSIMISM = 0.2


def run_ensemble(
    ensemble: Ensemble,
    members: dict[str, Run],
    competition: Competition,
    executor: Executor,
    load_nested_stores: Callable[[Ensemble], list[MemberPredictionStore]] = lambda _: [],
) -> Run:
    """Return the stored run of an ensemble, first fitting it if there is none.

    Args:
        ensemble: The ensemble's definition.
        members: The run of each member, by name.
        competition: The target, metric and folds.
        executor: Runs the fits of a stack.
        load_nested_stores: Returns the members' predictions for each fold group, or none if they cannot be nested.
    """
    method, label = ensemble.method, f"ensemble {ensemble.name}"
    keys = ensemble.sort_members({name: run.key for name, run in members.items()})
    runs = [members[name] for name in keys]

    def predict(run_directory: Path) -> RunPredictions:
        store = MemberPredictionStore([run.read_oof(competition, unprocessed=True) for run in runs], competition)
        nested_stores = load_nested_stores(ensemble) if method.is_supervised else []
        plan = create_nested_plan(competition, nested_stores) if nested_stores else create_plan(competition, store)
        if method.is_supervised and (released_run := find_run_with_valid_state(ensemble, keys, competition)):
            # Only its score is outdated, so its predictions stay the same.
            method.import_libraries()
            state = load_object(released_run.directory / _STATE_FILE_NAME)
            oof = method.predict_held_out(plan, competition, executor, label)
        else:
            oof, state = method.cross_fit(store, plan, competition, executor, label)
        with (run_directory / _STATE_FILE_NAME).open("wb") as file:
            dump_object(state, file)
        test_values = np.stack([run.read_test_predictions(unprocessed=True) for run in runs])
        blend = FittedBlend(method, state)
        test = blend.combine_rows(test_values, competition.table.test_frame.rows, competition)
        fold_samples, pessimism = _blend_fold_samples(blend, runs, test_values, competition), 0.0
        if method.is_supervised and plan.is_within_folds:
            pessimism = _estimate_pessimism(competition, oof, method.predict_oof_rows(state, store, competition))
        return RunPredictions(oof, test, method.describe_state(state), fold_samples, pessimism)

    metadata = RunMetadata(name=ensemble.name, kind=ensemble.kind, settings=method.dump_settings(), members=keys)
    predict_and_process = add_postprocessing(predict, ensemble.postprocessor, competition)
    return Run.get_or_create(competition, ensemble.compute_key(keys), metadata, ensemble.sources, predict_and_process)


def _blend_fold_samples(
    blend: FittedBlend, runs: list[Run], test_values: np.ndarray, competition: Competition
) -> np.ndarray | None:
    """Return the blend of each fold's members on a sample of the test rows, if any member stored its fold models'."""
    samples = [run.read_fold_samples() for run in runs]
    if all(sample is None for sample in samples):
        return None
    positions = select_sample_positions(test_values[0])
    averages, rows = test_values[:, to_numpy_index(positions)], take_rows(competition.table.test_frame.rows, positions)
    pairs = zip(samples, averages, strict=True)
    by_member = np.broadcast_arrays(*(average if sample is None else sample for sample, average in pairs))
    return np.stack([blend.combine_rows(values, rows, competition) for values in np.stack(by_member, axis=1)])


def _estimate_pessimism(competition: Competition, oof: OutOfFoldPredictions, in_sample: OutOfFoldPredictions) -> float:
    loss, in_sample_loss = compute_smooth_loss(competition, oof), compute_smooth_loss(competition, in_sample)
    if not loss or in_sample_loss is None:
        return 0.0
    return float(np.clip(_PESSIMISM_FRACTION * (1 - in_sample_loss / loss), 0, _MAX_PESSIMISM))
