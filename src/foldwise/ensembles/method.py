"""The base class of ensemble methods."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.config import ADDED_AFTER_RELEASE, Config, NameList, Settings
from foldwise.ensembles.cross_fit_plans import CrossFitPlan
from foldwise.ensembles.member_predictions import MemberPredictions, MemberPredictionStore
from foldwise.execution.executor import Executor
from foldwise.models.postprocessing import PostprocessSetting
from foldwise.models.run_record import RunDetails
from foldwise.utils.progress import track_progress


class EnsembleMethod(Config):
    """A way to combine predictions. Its fields are the keys of the ensemble file.

    A subclass implements `fit` and `combine_predictions`, and is listed in `METHODS`.

    Attributes:
        revision: Increment this when the same settings would give another result.
        compatible_revisions: Earlier revisions whose stored runs are still used, in place of a new fit.
        is_supervised: Whether `fit` reads the labels. If so, the method is cross-fitted.
        reads_forecast_keys: Whether `MemberPredictions.raw_columns` must hold the keys and time of a forecast. The
            state then has `update_history`.
    """

    members: NameList = Field(["*"], min_length=1)
    """Names of models or ensembles. Glob patterns match models only, and a leading `!` excludes members."""
    nested: Annotated[bool, ADDED_AFTER_RELEASE] = True
    """On a small table, refit the members on nested splits to score a fitted blend. If false, it is scored within each
    fold, which needs no refit and is slightly pessimistic. The submission is the same."""
    postprocess: Annotated[PostprocessSetting, ADDED_AFTER_RELEASE] = []
    """Operations on the blend, as in a model file. The members enter the blend without their own."""

    revision: ClassVar[int] = 1
    compatible_revisions: ClassVar[tuple[int, ...]] = ()
    is_supervised: ClassVar[bool] = True
    reads_forecast_keys: ClassVar[bool] = False

    @property
    def depends_on_member_order(self) -> bool:
        """Whether a setting refers to members by their position."""
        return bool(getattr(self, "weights", None))

    def resolve_paths(self, config_directory: Path, source: str) -> Self:
        """Return the method with its paths resolved against `config_directory`. Errors name the file `source`."""
        return self

    def get_code_files(self) -> tuple[Path, ...]:
        """Return the files of user code that the method runs."""
        return ()

    def get_key_settings(self) -> Settings:
        """Return the settings to hash into the ensemble's key. Members are hashed by their run keys instead."""
        return self.dump_key_settings(include=type(self).model_fields.keys() - {"members", "nested", "postprocess"})

    def cross_fit(
        self,
        store: MemberPredictionStore,
        plan: CrossFitPlan,
        competition: Competition,
        executor: Executor,
        progress_label: str,
    ) -> tuple[OutOfFoldPredictions, Any]:
        """Return out-of-fold predictions, and the state that `combine_predictions` uses for new rows.

        Args:
            store: The members' out-of-fold predictions, to all of which the state is fitted.
            plan: The splits that give the out-of-fold predictions of a supervised method.
            competition: The target, metric and folds.
            executor: Runs the fits of a method that trains a learner.
            progress_label: The label of the progress bar.
        """
        state = self.fit(store.concatenate_repeats(), competition)
        if self.is_supervised:
            return self.predict_held_out(plan, competition, executor, progress_label), state
        return self.predict_oof_rows(state, store, competition), state

    def predict_oof_rows(
        self, state: Any, store: MemberPredictionStore, competition: Competition
    ) -> OutOfFoldPredictions:
        """Return the blend under `state` of all the predictions in `store`, on the target scale of `competition`."""
        oof = OutOfFoldPredictions.create_empty(competition)
        for repeat, rows in enumerate(oof.row_indices):
            blend = self.combine_predictions(state, store.select_rows(repeat, rows), competition)
            oof[repeat, rows] = competition.metric.from_additive_scale(blend)
        return oof

    def predict_held_out(
        self, plan: CrossFitPlan, competition: Competition, executor: Executor, progress_label: str
    ) -> OutOfFoldPredictions:
        """Return the predictions for each split of `plan`, by a `fit` to its training rows.

        `competition`, `executor` and `progress_label` are as for `cross_fit`.
        """
        oof = OutOfFoldPredictions.create_empty(competition)
        for split in track_progress(plan.splits, progress_label):
            store = plan.get_store(split)
            held_out = store.select_rows(split.repeat, split.valid_rows)
            if len(split.train_rows):
                train = store.select_rows(split.repeat, split.train_rows)
                if plan.is_within_folds:
                    train = replace(train, population_size=len(oof.row_indices[split.repeat]))
                state = self.fit(train, competition)
                blend = self.combine_predictions(state, held_out, competition)
            else:
                blend = held_out.values.mean(axis=0)
            oof[split.repeat, split.valid_rows] = competition.metric.from_additive_scale(blend)
        return oof

    def fit(self, members: MemberPredictions, competition: Competition) -> Any:
        """Return the state for `combine_predictions`, which must be picklable.

        Args:
            members: The members' predictions for the training rows.
            competition: The metric and the labels. Only the labels of `members.row_indices` may be read.
        """
        raise NotImplementedError

    def fit_isolated(self, members: MemberPredictions, competition: Competition, executor: Executor) -> Any:
        """Return the result of `fit` for `members` and `competition`. A learner would train on `executor`."""
        return self.fit(members, competition)

    def combine_predictions(self, state: Any, members: MemberPredictions, competition: Competition) -> np.ndarray:
        """Return the blend on the metric's additive scale, with shape (rows, outputs).

        Args:
            state: The result of `fit`.
            members: The members' predictions for the rows to predict.
            competition: The metric and the problem type. No labels may be read.
        """
        raise NotImplementedError

    def import_libraries(self) -> None:
        """Import the libraries that are needed to unpickle a state."""

    def is_member_used(self, state: Any, member_index: int) -> bool:
        """Return whether the member at `member_index` affects the blend under `state`. If not, `predict` skips it."""
        return True

    def describe_state(self, state: Any) -> RunDetails:
        """Return the entries of the run's record that describe the final `state`."""
        return {}
