"""The inputs of a model's fits. A run, a search and a later prediction must all derive them in the same way."""

from collections.abc import Callable
from dataclasses import replace

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split, SplitId
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import ResourceRequest
from foldwise.execution.gpu_allocation import has_gpu_selection
from foldwise.features.dataset import Dataset, DatasetBuilder
from foldwise.models.fitted_model import FitPlan
from foldwise.models.forecasting.context import ForecastContext
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learner import Job, Learner
from foldwise.models.resource_estimates import DataShape
from foldwise.models.spec import FitOptions, LearnerFactory, Model
from foldwise.models.torch_learner import PretrainedLearner
from foldwise.storage.columns import Column


def create_fit_plan(competition: Competition, create_learner: Callable[[], Learner], options: FitOptions) -> FitPlan:
    """Return the plan for fitting the learner from `create_learner`, with `options`, to the competition's target."""
    target, metric = competition.target, competition.metric
    fit_context = Job("binary", 2, metric.loss, options.seed, in_time_order=competition.folds.is_temporal)
    learner = create_learner()
    if isinstance(learner, PretrainedLearner):
        # Fits in other processes, or on other machines, get the weights from this one.
        learner.fetch_weights(target.problem_type.head_task)
    if competition.forecast and learner.needs_panel:
        fit_context = replace(fit_context, forecast=ForecastContext.from_competition(competition))
    fit_context = replace(fit_context, class_codes=tuple((label, code) for code, label in enumerate(target.classes)))
    output_count = len(target.output_names)
    problem_type = target.problem_type
    return FitPlan(create_learner, options, problem_type, output_count, metric.uses_log_scale, fit_context, metric)


def create_resource_request(learner_factory: LearnerFactory, shape: DataShape) -> ResourceRequest:
    """Return the resources that one fit of the learner from `learner_factory` needs for data of `shape`."""
    learner = learner_factory.create_learner()
    memory_bytes = learner.estimate_resources(shape).memory_bytes
    return ResourceRequest(
        memory_bytes,
        learner.needs_own_process,
        learner.uses_gpu,
        learner.libraries,
        learner.heeds_deadline,
        selects_gpu=has_gpu_selection(learner_factory.params),
        parallel_fraction=None if learner.uses_gpu else learner.estimate_parallel_fraction(shape),
    )


def estimate_resources(model: Model, competition: Competition, dataset_builder: DatasetBuilder) -> ResourceRequest:
    """Return the resources that one fit needs on the last fold, which is the largest under time validation.

    Args:
        model: The model to fit.
        competition: The source of the folds.
        dataset_builder: Builds the model's features, if they are not cached.
    """
    split = competition.folds.splits[-1]
    train_frame = dataset_builder.get_dataset(model.recipe, split).get_frame(split.train_rows)
    shape = DataShape.from_frame(train_frame, competition)
    shape = replace(shape, train_row_count=shape.train_row_count * model.spec.train_share)
    return create_resource_request(model.learner_factory, shape)


def get_per_column(model: Model, dataset_builder: DatasetBuilder, split_id: SplitId) -> Column | None:
    """Return the category codes of the `per` column of `model` in `split_id`, or None if `per` is not set."""
    if not model.spec.per:
        return None
    dataset = dataset_builder.get_dataset(model.recipe, split_id)
    return dataset_builder.get_categorical_column(model.spec.per, dataset, split_id)


def select_training_data(competition: Competition, dataset: Dataset, split: Split, options: FitOptions) -> LabeledFrame:
    """Return the training rows of `split` that pass the dataset's filters and `options.train_where`."""
    row_indices = dataset.filter_training_rows(split.train_rows)
    if options.train_where:
        row_indices = competition.filter_rows(options.train_where, row_indices, "train_where")
    if not len(row_indices):
        raise FoldwiseError(f"the recipe's row filters and train_where={options.train_where!r} leave no training rows.")
    context_frame = dataset.get_frame(competition.folds.get_visible_rows(split))
    train = LabeledFrame.from_competition(competition, dataset.get_frame(row_indices))
    return replace(train, context_frame=context_frame)


def create_seeded_plan(plan: FitPlan, seed: int, split_id: SplitId, fold_count: int) -> FitPlan:
    """Return `plan` with a seed derived from `seed` and the position of `split_id` among `fold_count` folds a repeat.

    Each fold has another seed, so averaging over folds also reduces the variance due to the seed.
    """
    fit_seed = 1_000 * seed + split_id.repeat * fold_count + split_id.fold
    return replace(plan, fit_context=replace(plan.fit_context, seed=fit_seed))


def get_refit_id(options: FitOptions, competition: Competition) -> SplitId | None:
    """Return the split of the fit on all rows, if `options` or the validation of `competition` call for one."""
    return SplitId("refit") if options.refit and not competition.is_quick else competition.folds.refit_id


def get_final_split_ids(options: FitOptions, competition: Competition) -> list[SplitId]:
    """Return the splits of `competition` whose fits with `options` predict new rows."""
    refit_id = get_refit_id(options, competition)
    return [refit_id] if refit_id else competition.folds.split_ids


def get_seeds(options: FitOptions, split_id: SplitId) -> range:
    """Return the seeds of the fits with `options` on `split_id`."""
    refit_seed_count = options.refit.seeds if options.refit and split_id.kind == "refit" else None
    return range(options.seed, options.seed + (refit_seed_count or options.seeds))


def format_fit_name(split_id: SplitId, seed: int) -> str:
    """Return the stem of the file names of the fit on `split_id` with `seed`."""
    return f"{split_id.name}-seed{seed}"
