"""Loading the inference pipeline of a model or an ensemble from a workspace's runs."""

from dataclasses import replace

from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.ensembles.split_fits import get_passthrough_columns
from foldwise.errors import FoldwiseError
from foldwise.models.calibration import Calibrator
from foldwise.models.cross_validation import ensure_fitted_models, run_model
from foldwise.models.fit_inputs import format_fit_name, get_final_split_ids, get_per_column, get_seeds
from foldwise.models.imported import IMPORTED_KIND
from foldwise.models.postprocessed_runs import fit_final_postprocessor
from foldwise.models.run_history import is_run_reference
from foldwise.models.runs import FITS_DIRECTORY, Run
from foldwise.models.spec import Model
from foldwise.models.target_offsets import has_offsets
from foldwise.prediction.pipelines import (
    EnsemblePipeline,
    ModelPipeline,
    Pipeline,
    PostprocessedPipeline,
    SplitPipeline,
)
from foldwise.storage.keys import compute_key
from foldwise.storage.pickles import load_object


def load_pipeline(builder: Builder, name: str) -> Pipeline:
    """Return the pipeline of the model or ensemble `name`. `builder` builds its run if none is stored."""
    _validate_can_predict(builder.catalog, name)
    builder.catalog.accept_outdated_scores()
    builder.require_run(name)
    catalog, pipeline = builder.catalog, _create_pipeline(builder, name)
    definition = catalog.models.get_model(name) if catalog.is_model(name) else catalog.get_ensemble(name)
    if definition.postprocessor is None:
        return pipeline
    postprocessor = fit_final_postprocessor(definition.postprocessor, builder.competition)
    return PostprocessedPipeline(builder.competition, pipeline, postprocessor)


def _validate_can_predict(catalog: Catalog, name: str, ancestors: tuple[str, ...] = ()) -> None:
    if is_run_reference(name):
        raise FoldwiseError(f"{name} is an earlier run. Restore it with `foldwise restore`, and then use its name.")
    if catalog.is_model(name):
        if catalog.models.read_settings(name).get("kind") == IMPORTED_KIND:
            subject = f"{ancestors[0]} cannot predict new rows: its member {name!r}" if ancestors else name
            raise FoldwiseError(f"{subject} was imported, so it has no fitted model to predict with.")
        for dependency in catalog.models.get_model(name).recipe.collect_runs():
            _validate_can_predict(catalog, dependency.name, (*ancestors, name))
    elif name in catalog.names and name not in ancestors:
        for member in catalog.ensembles.get_ensemble(name).members:
            _validate_can_predict(catalog, member, (*ancestors, name))


def _create_pipeline(builder: Builder, name: str) -> Pipeline:
    if builder.catalog.is_model(name):
        return _create_model_pipeline(builder, name)
    return _create_ensemble_pipeline(builder, name)


def _create_model_pipeline(builder: Builder, name: str) -> ModelPipeline:
    competition, model = builder.competition, builder.catalog.models.get_model(name)
    # This imports the user's code, whose classes the pickles may refer to.
    learner = model.learner_factory.create_learner()
    learner.prepare()
    run = _ensure_final_fits(builder, model, builder.require_run(name))
    calibrators, split_ids = run.record.get("calibrators"), get_final_split_ids(model.spec, competition)
    splits = []
    for split_id, dataset in zip(split_ids, builder.datasets.build_datasets(model.recipe, split_ids), strict=True):
        # No learner reads the query column, so new rows need it only if a step does.
        columns = {name: column for name, column in dataset.columns.items() if name != competition.spec.query}
        seeds = get_seeds(model.spec, split_id)
        split = SplitPipeline(
            feature_columns={} if model.spec.kind == "constant" and not has_offsets(model.spec) else columns,
            per_column=get_per_column(model, builder.datasets, split_id),
            fit_paths=[run.directory / FITS_DIRECTORY / f"{format_fit_name(split_id, seed)}.model" for seed in seeds],
            calibrator=Calibrator(**calibrators[split_id.name]) if calibrators else None,
        )
        splits.append(split)
    return ModelPipeline(competition, splits, is_thread_safe=not learner.needs_own_process)


def _ensure_final_fits(builder: Builder, model: Model, run: Run) -> Run:
    """Return a run of `model` that holds the fitted models for new rows: normally `run` itself."""
    competition, fits_directory = builder.competition, run.directory / FITS_DIRECTORY
    refit_id = competition.folds.refit_id
    if refit_id and not competition.has_test:
        # Release 0.1.0 made no refit without a test file. Its scores are right, so its run stays current.
        has_refit = (fits_directory / f"{format_fit_name(refit_id, model.spec.seed)}.model").is_file()
        if not has_refit:
            model = replace(model, key=compute_key(model.key, refit_id.name))
            run = run_model(model, competition, builder.datasets, builder.executor)
    # Checking first avoids a lock, which a read-only workspace cannot create.
    if not (run.directory / FITS_DIRECTORY).is_dir():
        ensure_fitted_models(model, run, competition, builder.datasets, builder.executor)
    return run


def _create_ensemble_pipeline(builder: Builder, name: str) -> EnsemblePipeline:
    ensemble, run = builder.catalog.ensembles.get_ensemble(name), builder.require_run(name)
    method = ensemble.method
    method.import_libraries()
    state = load_object(run.directory / "final.model")
    names_by_key = {builder.require_run(member).key: member for member in ensemble.members}
    members = [
        _create_pipeline(builder, names_by_key[key]) if method.is_member_used(state, index) else None
        for index, key in enumerate(run.record["members"].values())
    ]
    passthrough_columns = get_passthrough_columns(method, builder.competition)
    return EnsemblePipeline(builder.competition, method, state, members, passthrough_columns)
