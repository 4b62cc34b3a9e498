"""Stacked generalization (Wolpert, 1992): any learner, trained on the members' out-of-fold predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.competition.split import Split
from foldwise.config import ADDED_AFTER_RELEASE, NameList, Settings
from foldwise.ensembles.cross_fit_plans import CrossFitPlan, create_other_folds_plan
from foldwise.ensembles.member_predictions import MemberPredictions, MemberPredictionStore
from foldwise.ensembles.method import EnsembleMethod
from foldwise.execution.executor import Executor, ResourceRequest
from foldwise.features.column_selection import select_columns
from foldwise.models.composite_models import AveragedModel, CalibratedModel
from foldwise.models.fit_inputs import create_fit_plan, create_resource_request, format_fit_name
from foldwise.models.fit_task import SplitData
from foldwise.models.fitted_model import FitPlan
from foldwise.models.fold_loop import FitEnvironment, FoldLoop, TrialOptions
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.metric_adapters import MetricAdapter
from foldwise.models.resource_estimates import DataShape
from foldwise.models.spec import FitOptions, LearnerFactory
from foldwise.models.target_offsets import create_offset_link
from foldwise.storage.columns import Column, Frame, to_index_array
from foldwise.storage.pickles import load_object
from foldwise.storage.store import Store
from foldwise.storage.temporary_files import create_temporary_directory

# With fewer training rows, a split's inner split could be empty. It gets the members' mean.
_MIN_ISOLATED_TRAIN_ROWS = 5


class Stack(EnsembleMethod):
    """A learner whose features are the members' predictions, with probabilities as log odds. Members may be stacks."""

    kind: str
    """Any learner that a model file may name."""
    params: Settings = {}
    """The learner's hyperparameters."""
    passthrough: NameList = []
    """Raw columns to use as additional features."""
    seed: int = Field(0, ge=0)
    """The random seed of the fits."""
    residual: Annotated[bool, ADDED_AFTER_RELEASE] = False
    """Start from the first member's predictions, as a model's `offset` does. The other members' features are then
    their differences from it."""

    revision = 2
    # Revision 1 chose its rounds on a random holdout and refitted on all rows. That is valid for independent rows.
    compatible_revisions = (1,)
    _learner_factory: LearnerFactory = PrivateAttr()

    @property
    def depends_on_member_order(self) -> bool:
        return self.residual

    def resolve_paths(self, config_directory: Path, source: str) -> Self:
        store = Store(config_directory.parent)
        self._learner_factory = LearnerFactory.from_kind(self.kind, self.params, config_directory, source, store=store)
        return self

    def get_code_files(self) -> tuple[Path, ...]:
        return self._learner_factory.code_files

    def get_key_settings(self) -> Settings:
        settings = {"learner": self._learner_factory.key, "passthrough": self.passthrough, "seed": self.seed}
        return settings | self.dump_key_settings(include={"residual"})

    def import_libraries(self) -> None:
        self._learner_factory.create_learner().prepare()

    def cross_fit(
        self,
        store: MemberPredictionStore,
        plan: CrossFitPlan,
        competition: Competition,
        executor: Executor,
        progress_label: str,
    ) -> tuple[OutOfFoldPredictions, AveragedModel]:
        """Train the learner through the fold loop, as a model whose features are the members' predictions.

        As for a model, new rows get the mean of the fold models under cross-validation, and otherwise a refit.
        """
        if competition.folds.is_cross_validated and plan.is_isolated:
            final_plan = create_other_folds_plan(competition, store)
            _, state = self._run_fold_loop(final_plan, competition, executor, progress_label, keeps_models=True)
            return self.predict_held_out(plan, competition, executor, progress_label), state
        return self._run_fold_loop(plan, competition, executor, progress_label, keeps_models=True)

    def predict_held_out(
        self, plan: CrossFitPlan, competition: Competition, executor: Executor, progress_label: str
    ) -> OutOfFoldPredictions:
        return self._run_fold_loop(plan, competition, executor, progress_label, keeps_models=False)[0]

    def fit_isolated(self, members: MemberPredictions, competition: Competition, executor: Executor) -> CalibratedModel:
        rows = to_index_array(members.row_indices)
        data = LabeledFrame.from_competition(competition, self._build_frame(members, competition), rows)
        refit_split = Split("refit", train_rows=competition.folds.sort_by_time(rows), valid_rows=range(0))

        def load_split_data(split: Split) -> SplitData:
            train, valid = (
                np.searchsorted(rows, to_index_array(part)) for part in (split.train_rows, split.valid_rows)
            )
            return SplitData(data.take_rows(train), data.take_rows(valid), test=data.frame.take(range(0)))

        fit_plan, resources = self._plan_fits(data.frame, competition)
        loop = FoldLoop(competition, fit_plan, [], refit_split, is_isolated=True)
        with create_temporary_directory() as directory:
            result = loop.fit_splits(FitEnvironment(load_split_data, executor, resources, directory, "stack"))
            model = load_object(directory / f"{format_fit_name(refit_split, self.seed)}.model")
        return CalibratedModel(model, result.calibrators.get(refit_split))

    def combine_predictions(
        self, state: AveragedModel | CalibratedModel, members: MemberPredictions, competition: Competition
    ) -> np.ndarray:
        """Predict with `state`, which is a `CalibratedModel` in runs that earlier releases stored."""
        return competition.metric.to_additive_scale(state.predict(self._build_frame(members, competition)))

    def _run_fold_loop(
        self, plan: CrossFitPlan, competition: Competition, executor: Executor, progress_label: str, keeps_models: bool
    ) -> tuple[OutOfFoldPredictions, AveragedModel]:
        """Return the predictions for the splits of `plan` and, if `keeps_models`, the models that predict new rows."""
        folds, metric = competition.folds, competition.metric
        data = {store: self._build_labeled_frame(store, competition) for store in plan.stores}
        splits = [replace(split, train_rows=folds.sort_by_time(split.train_rows)) for split in plan.splits]
        min_row_count = _MIN_ISOLATED_TRAIN_ROWS if plan.is_isolated else 1
        trainable_splits, refit_split = [split for split in splits if len(split.train_rows) >= min_row_count], None
        if keeps_models and not folds.is_cross_validated:
            train_rows = folds.sort_by_time(plan.stores[0].concatenate_repeats().row_indices)
            refit_split = Split("refit", train_rows=train_rows, valid_rows=range(0))

        def load_split_data(split: Split) -> SplitData:
            return _select_data(data[plan.get_store(split)], plan.get_store(split), split)

        fit_plan, resources = self._plan_fits(data[plan.stores[0]].frame, competition)
        trial_options = None if keeps_models else TrialOptions()
        loop = FoldLoop(competition, fit_plan, trainable_splits, refit_split, trial_options, plan.is_isolated)
        with create_temporary_directory() as directory:
            result = loop.fit_splits(FitEnvironment(load_split_data, executor, resources, directory, progress_label))
            final_splits = loop.final_splits if keeps_models else []
            paths = {split: directory / f"{format_fit_name(split, self.seed)}.model" for split in final_splits}
            models = [CalibratedModel(load_object(paths[split]), result.calibrators.get(split)) for split in paths]

        oof = OutOfFoldPredictions.create_empty(competition)
        for split in splits:
            if split in result.fits:
                oof[split.repeat, split.valid_rows] = result.fits[split].valid_predictions
            else:
                member_mean = plan.get_store(split).select_rows(split.repeat, split.valid_rows).values.mean(axis=0)
                oof[split.repeat, split.valid_rows] = metric.from_additive_scale(member_mean)
        return oof, AveragedModel(models, metric.uses_log_scale, metric.averages_by_median)

    def _build_labeled_frame(self, store: MemberPredictionStore, competition: Competition) -> LabeledFrame:
        members = store.concatenate_repeats()
        return LabeledFrame.from_competition(competition, self._build_frame(members, competition), members.row_indices)

    def _plan_fits(self, frame: Frame, competition: Competition) -> tuple[FitPlan, ResourceRequest]:
        """Validate the learner against the features in `frame`, and return its plan and what each fit needs."""
        self.import_libraries()
        factory = self._learner_factory
        options = FitOptions(seed=self.seed, offset_column=self._list_offset_columns(competition))
        plan = create_fit_plan(competition, factory.create_learner, options)
        plan.validate_learner(factory.create_learner(), frame)
        return plan, create_resource_request(factory, DataShape.from_frame(frame, competition))

    def _list_offset_columns(self, competition: Competition) -> list[str]:
        return [f"\1first {output}" for output in range(len(competition.target.output_names))] if self.residual else []

    def _build_frame(self, members: MemberPredictions, competition: Competition) -> Frame:
        raw_frame = Frame(members.raw_columns or competition.table.features, members.row_indices)
        columns = raw_frame.select(select_columns(self.passthrough, competition.table.features)).in_memory().columns
        problem_type = competition.target.problem_type
        features = [problem_type.apply_link(values) for values in members.values]
        if self.residual:
            features[1:] = [values - features[0] for values in features[1:]]
            offsets = members.values[0]
            if problem_type.predicts_probabilities:
                offsets = create_offset_link(problem_type, "none", MetricAdapter())(offsets)
            columns |= dict(
                zip(self._list_offset_columns(competition), map(Column.from_numbers, offsets.T), strict=True)
            )
        for member, values in enumerate(features):
            for output, feature in enumerate(values.T):
                # The control character avoids a clash with a passthrough column. Fitted views store these names.
                columns[f"\1{member} {output}"] = Column.from_numbers(feature)
        return Frame(columns, range(len(members.row_indices)))


def _select_data(data: LabeledFrame, store: MemberPredictionStore, split: Split) -> SplitData:
    """Return the rows of `split` within `data`, which has the rows of `store.concatenate_repeats()`."""
    # A refit trains on every repeat, so its table rows do not identify rows of `data` if there are several.
    is_all_repeats = split.kind == "refit" and store.repeat_count > 1
    train = data if is_all_repeats else data.take_rows(store.locate_rows(split.repeat, split.train_rows))
    valid = data.take_rows(store.locate_rows(split.repeat, split.valid_rows))
    return SplitData(train, valid, test=data.frame.take(range(0)))
