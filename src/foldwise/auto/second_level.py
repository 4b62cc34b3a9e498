"""A second level for `auto`: boosted trees that fit the blend's residuals from its members' disagreement."""

import itertools
from dataclasses import replace
from functools import partial

from foldwise.auto.blender import Blender
from foldwise.auto.planner_base import PlannedTask
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.racing import can_race_models
from foldwise.auto.recipes import HIGH_CARDINALITY_THRESHOLD
from foldwise.auto.tasks import WorkspaceLocation
from foldwise.config import Settings
from foldwise.config.generated_files import write_generated_file
from foldwise.engine.builder import Builder, log_run
from foldwise.engine.catalog import Catalog
from foldwise.ensembles.runner import run_ensemble
from foldwise.models.learners.boost import Boost
from foldwise.models.resource_estimates import DataShape
from foldwise.models.runs import Run
from foldwise.storage.columns import Frame

_BLEND_PREFIX, _STACK_PREFIX = "auto_level1", "auto_level2"
_MIN_MODEL_COUNT, _MAX_MODEL_COUNT = 3, 6
_MAX_OUTPUT_COUNT = 12
_MAX_PASSTHROUGH_COUNT = 100
# It starts once this fraction of the time limit remains, when most of the blend is in place.
_START_TIME_FRACTION = 0.35
_MAX_TIME_FRACTION = 0.2
_EXPECTED_ROUND_COUNT = 100
_PARAMS: Settings = {"learning_rate": 0.08, "rounds": 300, "patience": 12, "leaves": 31, "min_rows": 20, "l2": 5.0}
_PARAMS |= {"random_cuts": True, "column_share": 0.6, "split_share": 1.0, "bins": 64}


class SecondLevel:
    """Fits one stack in a call of `time_limit` seconds, and makes it a member of the blend of `blender`.

    It writes two ensembles into the workspace of `builder` at `location`: a copy of the blend so far, and the stack.
    """

    def __init__(self, builder: Builder, location: WorkspaceLocation, blender: Blender, time_limit: float) -> None:
        self._catalog, self._competition, self._location = builder.catalog, builder.competition, location
        self._blender, self._time_limit = blender, time_limit
        self._get_path = self._catalog.ensembles.config_directory.get_file_path
        taken_names = set(self._catalog.names)
        suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        suffix = next(text for text in suffixes if not {_BLEND_PREFIX + text, _STACK_PREFIX + text} & taken_names)
        self._blend_name, self._stack_name = _BLEND_PREFIX + suffix, _STACK_PREFIX + suffix
        self._has_started = False
        # As for racing, the loss must be plain, and the rows so many that fitting to the other folds is unbiased.
        output_count = len(self._competition.target.output_names)
        self._is_possible = can_race_models(self._competition) and output_count <= _MAX_OUTPUT_COUNT
        for name in self._catalog.ensemble_names:
            if self._is_possible and name.startswith(_STACK_PREFIX) and (run := self._catalog.find_run(name)):
                blender.stack_runs[name] = run

    def create_task(
        self, runs: dict[str, Run], profile: DatasetProfile, remaining_seconds: float
    ) -> PlannedTask | None:
        """Return the task that stacks `runs` on a table with `profile`, if it is due with `remaining_seconds` left."""
        is_due = remaining_seconds <= _START_TIME_FRACTION * self._time_limit
        if self._has_started or not self._is_possible or not is_due:
            return None
        passthrough = self._select_passthrough(profile)
        seconds = self._estimate_seconds(len(passthrough))
        if seconds > min(remaining_seconds, _MAX_TIME_FRACTION * self._time_limit):
            return None
        if self._blender.is_stale(runs):
            self._blender.update_blend(runs)
        self._is_possible = not self._blender.is_prone_to_bias
        blend, weights = self._blender.best_run, self._blender.get_weights()
        names = sorted((name for name in runs if weights.get(name)), key=lambda name: -abs(weights[name]))
        if not blend or len(weights) < _MIN_MODEL_COUNT or not self._is_possible:
            return None
        self._has_started = True
        write_generated_file(
            self._get_path(self._blend_name), self._catalog.ensembles.config_directory.read_settings(self._blender.name)
        )
        keys = {self._blend_name: blend.key} | {name: runs[name].key for name in names[:_MAX_MODEL_COUNT]}
        settings: Settings = {"method": "stack", "kind": "boost", "members": list(keys), "residual": True}
        settings |= {"passthrough": passthrough, "params": _PARAMS}
        function = partial(fit_stack, self._location, self._stack_name, settings, keys)
        run_key = self._catalog.ensembles.create_ensemble(self._stack_name, settings).compute_key(keys)
        return PlannedTask(self._stack_name, function, partial(self._save_stack, settings), seconds, run_key)

    def discard_unused_blend(self) -> None:
        """Delete the copy of the blend, if the stack that would read it has not finished."""
        if self._has_started and self._stack_name not in self._blender.stack_runs:
            self._get_path(self._blend_name).unlink(missing_ok=True)

    def _estimate_seconds(self, passthrough_count: int) -> float:
        competition, splits = self._competition, self._competition.folds.splits
        shape = DataShape.from_frame(Frame({}, splits[0].train_rows), competition)
        shape = replace(shape, numeric_column_count=passthrough_count + (1 + _MAX_MODEL_COUNT) * shape.class_count)
        runtime = Boost.model_validate(_PARAMS).estimate_resources(shape).runtime
        assert runtime
        return len(splits) * (runtime.fixed_seconds + _EXPECTED_ROUND_COUNT * runtime.seconds_per_round)

    def _select_passthrough(self, profile: DatasetProfile) -> list[str]:
        categories = [
            name for name, count in profile.category_cardinalities.items() if count <= HIGH_CARDINALITY_THRESHOLD
        ]
        names = [
            name for name in [*profile.numeric_cardinalities, *categories] if name in self._competition.table.features
        ]
        return names if len(names) <= _MAX_PASSTHROUGH_COUNT else []

    def _save_stack(self, settings: Settings, run_key: str) -> None:
        run = Run.find_by_key(self._competition.store, run_key)
        assert run
        log_run(self._stack_name, run)
        write_generated_file(self._get_path(self._stack_name), settings)
        self._blender.stack_runs[self._stack_name] = run


def fit_stack(location: WorkspaceLocation, name: str, settings: Settings, member_keys: dict[str, str]) -> str:
    """Fit the ensemble `name` with `settings` to the runs `member_keys` at `location`, and return its run's key."""
    builder = Builder(Catalog(location.root, location.data_path))
    competition, ensemble = builder.competition, builder.catalog.ensembles.create_ensemble(name, settings)
    members = {member: run for member, key in member_keys.items() if (run := Run.find_by_key(competition.store, key))}
    return run_ensemble(ensemble, members, competition, builder.executor).key
