"""The rows that a model trains on and predicts in each split."""

from collections.abc import Sequence
from dataclasses import replace

from foldwise.competition.split import Split
from foldwise.features.dataset import Dataset, DatasetBuilder
from foldwise.features.extra_rows import load_extra_rows
from foldwise.models.added_rows import add_extra_rows, append_training_rows
from foldwise.models.fit_inputs import create_fit_plan, get_per_column, select_training_data
from foldwise.models.fit_task import SplitData
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.pseudo_labels import create_pseudo_labels, select_pseudo_labeled_rows, validate_pseudo_labels
from foldwise.models.spec import Model
from foldwise.storage.columns import RowIndices
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_in_threads


class SplitDataLoader:
    """Loads the data of `model` from `dataset_builder`.

    Attributes:
        learner: The model's learner, with its libraries imported.
        plan: How to fit the model.
    """

    def __init__(self, model: Model, dataset_builder: DatasetBuilder) -> None:
        self._model, self._dataset_builder, self._competition = model, dataset_builder, dataset_builder.competition
        self.learner = model.learner_factory.create_learner()
        self.learner.prepare()
        self.plan = create_fit_plan(self._competition, model.learner_factory.create_learner, model.spec.fit_options)
        if model.spec.pseudo_labels:
            validate_pseudo_labels(model.spec.pseudo_labels, self._competition)

    def prepare_splits(self, splits: Sequence[Split]) -> None:
        """Build the datasets and pseudo-labels of `splits`, and validate the learner against them."""
        model, builder = self._model, self._dataset_builder
        for split, dataset in zip(splits, builder.build_datasets(model.recipe, splits), strict=True):
            get_per_column(model, builder, split)
            self.plan.validate_learner(self.learner, dataset.get_frame(range(0)))
        if source := model.pseudo_label_source:
            list(map_in_threads(lambda split: builder.run_fitter.fit_run(source, split)[0], splits, get_cpu_count()))

    def load_split_data(self, split: Split, test_rows: RowIndices) -> SplitData:
        """Return the training and held-out rows of `split`, and the table rows `test_rows` to predict."""
        model, competition = self._model, self._competition
        dataset = self._dataset_builder.get_dataset(model.recipe, split)
        train = select_training_data(competition, dataset, split, model.spec.fit_options)
        valid = LabeledFrame.from_competition(competition, dataset.get_frame(split.valid_rows))
        per_column = get_per_column(model, self._dataset_builder, split)
        data = SplitData(train, valid, dataset.get_frame(test_rows), per_column)
        return self._add_pseudo_labels(self._add_extra_rows(data, dataset, split), split)

    def _add_extra_rows(self, data: SplitData, dataset: Dataset, split: Split) -> SplitData:
        spec, source = self._model.spec, self._model.extra_source
        if not spec.extra or not source:
            return data
        extra = load_extra_rows(source, self._dataset_builder)
        return add_extra_rows(data, dataset, split, extra, spec.extra, spec.train_where, self._competition)

    def _add_pseudo_labels(self, data: SplitData, split: Split) -> SplitData:
        spec, source = self._model.spec, self._model.pseudo_label_source
        if not spec.pseudo_labels or not source:
            return data
        rows = select_pseudo_labeled_rows(self._competition, split)
        predictions = self._dataset_builder.run_fitter.fit_run(source, split)[1][rows]
        seed = None if self.learner.supports_weights else spec.seed
        added = create_pseudo_labels(rows, predictions, spec.pseudo_labels, self._competition, seed)
        return replace(data, train=append_training_rows(data.train, added))
