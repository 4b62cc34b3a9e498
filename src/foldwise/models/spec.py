"""Models as read from `models/NAME.toml`, and their keys."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from foldwise.competition.competition import Competition
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.config import Config, NameList
from foldwise.config.settings import Settings, merge_settings
from foldwise.config.toml_files import ConfigDirectory
from foldwise.config.user_code import UserCode, is_user_code
from foldwise.errors import FoldwiseError
from foldwise.features.extra_rows import ExtraSource
from foldwise.features.recipe import RAW_RECIPE_NAME, Recipe, RecipeLoader
from foldwise.features.run_references import RunReference
from foldwise.models.hidden_steps import add_flag_step, add_offset_step
from foldwise.models.imported import IMPORTED_KIND, ImportedPredictions
from foldwise.models.learner import Learner
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.estimator import Estimator, import_estimator, load_user_learner
from foldwise.models.learners.estimator_context import resolve_checkpoint
from foldwise.models.learners.estimator_options import RELEASED_OPTIONS, EstimatorOptions
from foldwise.models.learners.library_booster import LibraryBooster
from foldwise.models.postprocessing import Postprocessor, PostprocessSetting
from foldwise.models.provenance import SourceFiles
from foldwise.models.release_runs import (
    FIT_REVISION,
    ModelFacts,
    has_revised_settings,
    is_released_run,
    resolve_run_key,
)
from foldwise.models.run_record import RunMetadata
from foldwise.models.series_options import ForecastOptions, apply_forecast_options
from foldwise.models.torch_learner import PretrainedLearner
from foldwise.models.training_options import ExtraSetting, PseudoLabelSetting, RefitSetting, expand_short_forms
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store

# Increment this when the fold loop would give another result for the same model.
_REVISION = 1
MAX_QUICK_TRAIN_ROWS = 200_000


class FitOptions(Config):
    """The options that apply to any learner."""

    seed: int = Field(0, ge=0)
    """The random seed of the fits. It does not affect the folds."""
    seeds: int = Field(1, ge=1, le=100)
    """Average this many fits, with consecutive seeds."""
    calibrate: Literal["platt", "isotonic", "softmax"] | None = None
    """Calibrate probabilities, without the scored fold's labels. `softmax` is multiclass temperature scaling."""
    target_transform: Literal["none", "log1p", "signed_log1p", "sqrt"] | None = None
    """Fit a regression to the transformed target. The default is `log1p` under rmsle, and otherwise `none`."""
    clip: float | None = Field(None, ge=0, lt=0.5)
    """Clip a regression's predictions to the quantiles `clip` and `1 - clip` of the training targets."""
    keep_negatives: float = Field(1.0, gt=0, le=1)
    """Train on this fraction of a binary target's negative rows. Probabilities are corrected for the sampling."""
    train_share: float = Field(1.0, gt=0, le=1)
    """Train on this fraction of the rows: the latest under `time` validation, and otherwise a random sample."""
    train_where: str | None = None
    """Train only on rows that meet this SQL condition. It may use the target, and columns hidden from recipes."""
    per: str | None = None
    """Fit one model for each value of this column, and a global model for rare or unseen values."""
    per_min_rows: int = Field(1_000, ge=1)
    """The minimum number of training rows for a value of `per` to get its own model."""
    extra: ExtraSetting = None
    """A labelled file whose rows this model also trains on: its path, or a table."""
    pseudo_labels: PseudoLabelSetting = None
    """Also train on the predicted rows, with labels from another fit: `true`, that run's name, or a table."""
    refit: RefitSetting = None
    """Predict the test rows with a fit on all rows: `true`, or a table. The score is still that of the folds."""
    offset: str | None = None
    """A model or ensemble whose residuals this model fits. Its predictions are added to this model's."""
    offset_column: NameList = []
    """A column, or one for each output, that the learner's output is added to. It is not a feature. It is on the scale
    of the transformed target, or holds log odds for classification."""
    scale_column: NameList = []
    """A column, or one for each target, that a regression's target is divided by after the offset is subtracted. It is
    not a feature."""
    scale_weight_power: float | None = Field(None, ge=0, le=2)
    """Weight each row by its scale to this power. The default keeps the learner's loss in the target's own unit: 2 for
    a squared error, and 1 for an absolute error. With 0, all rows count equally."""


class ModelSpec(ForecastOptions, FitOptions):
    """A learner, the features that it trains on, and its options."""

    kind: str
    """A built-in learner, a scikit-learn estimator's import path, or `file.py:Class`."""
    features: NameList = Field([RAW_RECIPE_NAME], min_length=1)
    """One recipe, or a list of recipes whose columns are joined."""
    extends: str | None = None
    """Another model, whose settings this one inherits and overrides."""
    params: Settings = {}
    """The learner's hyperparameters."""
    estimator: EstimatorOptions | None = None
    """The input, evaluation set and device of a `kind` that is an import path or the user's estimator."""
    tune: Settings = {}
    """The search space for `tune`, in place of the learner's default."""
    tried: int = Field(0, ge=0)
    """The number of candidates that a search compared to select this model. `board` shows it."""
    postprocess: PostprocessSetting = []
    """Operations on the predictions: `clip`, `round`, `snap` or `file.py:function`, each a name or a table."""

    @property
    def fit_options(self) -> FitOptions:
        return FitOptions(**self.model_dump(include=set(FitOptions.model_fields)))


@dataclass(frozen=True)
class LearnerFactory:
    """A learner's identity, which is known without importing its library or the user's code.

    Attributes:
        kind: The model file's `kind`.
        key: The hash of everything that determines the learner's behavior.
        params: The hyperparameters. For a built-in learner, defaults are filled in.
        create_learner: Returns a new learner, importing the estimator or the user's code if there is any.
        user_code: The definition of a user-defined learner.
        param_files: The files of the user's objective and evaluation metric.
    """

    kind: str
    key: str
    params: Settings
    create_learner: Callable[[], Learner]
    user_code: UserCode | None = None
    param_files: tuple[Path, ...] = ()

    @classmethod
    def from_kind(
        cls,
        kind: str,
        params: Settings,
        config_directory: Path,
        source: str,
        options: EstimatorOptions | None = None,
        store: Store | None = None,
    ) -> "LearnerFactory":
        """Resolve a learner's `kind` and `params`.

        Args:
            kind: A built-in learner, an estimator's import path, or `file.py:Class`.
            params: The hyperparameters.
            config_directory: The directory that `file.py` is relative to.
            source: The file to name in error messages.
            options: The model file's `[estimator]`, if it has one.
            store: The workspace, if there is one. It resolves pretrained weights.
        """
        location = f"{source}: kind"
        base_directory = (store.root / COMPETITION_FILE).parent if store else config_directory
        option_keys, weights = [options.model_dump(exclude_defaults=True)] if options else [], None
        if options and options.checkpoint:
            weights = resolve_checkpoint(base_directory / Path(options.checkpoint).expanduser(), store, source)
            option_keys[0]["checkpoint"] = weights.version
        if is_user_code(kind):
            code = UserCode.resolve_reference(kind, config_directory, location, params)
            key = compute_key(code.key, params, Estimator.revision, *option_keys)
            return cls(kind, key, params, partial(load_user_learner, code, params, source, options, weights), code)
        if "." in kind:
            key = compute_key(kind, params, Estimator.revision, *option_keys)
            return cls(kind, key, params, partial(import_estimator, kind, params, options, weights))
        if options:
            raise FoldwiseError(f"{source}: estimator: {kind} is a built-in learner. Remove this table.")
        learner_class = ImportedPredictions if kind == IMPORTED_KIND else LEARNERS.resolve_class(kind, location)
        learner = learner_class.parse_settings(params, source, "params")
        param_files = learner.resolve_user_code(config_directory, source) if isinstance(learner, LibraryBooster) else ()
        if isinstance(learner, PretrainedLearner):
            key = compute_key(kind, learner.resolve_weights(base_directory, store, source), learner.revision)
        else:
            key = compute_key(kind, learner.dump_key_settings(), learner.revision)
        if has_revised_settings(learner):
            key = compute_key(key, FIT_REVISION)
        return cls(kind, key, learner.dump_settings(), learner.model_copy, param_files=param_files)

    @property
    def code_files(self) -> tuple[Path, ...]:
        return self.user_code.source_files if self.user_code else self.param_files


@dataclass(frozen=True)
class Model:
    """A validated model definition.

    Attributes:
        name: The stem of its file name.
        spec: Its settings.
        learner_factory: Its learner.
        recipe: Its features, followed by any hidden columns that its options need.
        key: The key of its run.
        config_files: Its file, and those of the models that it extends.
        extra_source: The files of `spec.extra`.
        pseudo_label_source: The run that makes its pseudo-labels.
        postprocessor: The operations of `spec.postprocess`.
        unprocessed_key: The key that it would have without them, if it has any.
    """

    name: str
    spec: ModelSpec
    learner_factory: LearnerFactory
    recipe: Recipe
    key: str
    config_files: SourceFiles
    extra_source: ExtraSource | None = None
    pseudo_label_source: RunReference | None = None
    postprocessor: Postprocessor | None = None
    unprocessed_key: str | None = None

    def get_metadata(self) -> RunMetadata:
        """Return the entries of a run's record that describe this model."""
        factory, lineage = self.learner_factory, self.recipe.describe_lineage()
        settings = self.spec.dump_settings() | {"params": factory.params}
        code_key = factory.user_code.key if factory.user_code else None
        metadata = RunMetadata(name=self.name, kind=self.spec.kind, settings=settings, recipe=lineage, code=code_key)
        metadata["fit_revision"] = FIT_REVISION
        if self.unprocessed_key:
            metadata["unprocessed_key"] = self.unprocessed_key
        inputs: dict[str, Any] = {
            "extra": self.extra_source,
            "params": factory if factory.param_files else None,
            "postprocess": self.postprocessor,
            "pseudo_labels": self.pseudo_label_source,
        }
        if input_keys := {setting: value.key for setting, value in inputs.items() if value}:
            metadata["input_keys"] = input_keys
        return metadata

    def get_source_files(self) -> SourceFiles:
        """Return every file that defines this model: model files, recipe files and the user's code."""
        files = self.pseudo_label_source.source_files if self.pseudo_label_source else {}
        code_files = [*self.learner_factory.code_files, *(self.postprocessor.code_files if self.postprocessor else ())]
        return files | self.recipe.collect_source_files() | self.config_files | dict.fromkeys(code_files)

    def list_dependencies(self) -> list[str]:
        """Return the names of the other runs whose predictions this model reads."""
        runs = [*self.recipe.collect_runs(), *filter(None, [self.pseudo_label_source])]
        return list(dict.fromkeys(run.name for run in runs if run.name != self.name))

    def create_reference(self) -> RunReference:
        """Return this model as an input of another."""
        definition = None if self.spec.kind == IMPORTED_KIND else self
        return RunReference(self.name, self.unprocessed_key or self.key, self.get_source_files(), definition)


class ModelLoader:
    """Reads the model files of the workspace of `competition`, resolving their `features` with `recipe_loader`."""

    def __init__(self, competition: Competition, recipe_loader: RecipeLoader) -> None:
        self.config_directory = ConfigDirectory(competition.store.root, "models", "model")
        self._competition = competition
        self._recipe_loader = recipe_loader

    def get_model(self, name: str) -> Model:
        """Return the model in the file called `name`."""
        files: SourceFiles = {}
        return self.create_model(name, self.read_settings(name, files=files), files)

    def create_model(self, name: str, settings: Settings, config_files: SourceFiles | None = None) -> Model:
        """Return the model `name` that `settings` define. `config_files` are the files they came from, if any."""
        source = self.config_directory.get_relative_path(name)
        # `kind` is not validated yet, and may be unhashable.
        if (kind := settings.get("kind")) in list(LEARNERS):
            param_names = LEARNERS[kind].model_fields.keys() - ModelSpec.model_fields.keys()
            if misplaced := sorted(settings.keys() & param_names):
                raise FoldwiseError(f"{source}: {misplaced[0]}: this is a setting of {kind}. Move it under [params].")
        spec = ModelSpec.parse_settings(settings, source)
        if self._competition.is_quick:
            max_fraction = MAX_QUICK_TRAIN_ROWS / self._competition.table.labeled_row_count
            spec = spec.model_copy(update={"train_share": min(spec.train_share, max_fraction)})
        create_factory = partial(LearnerFactory.from_kind, spec.kind, spec.params, self.config_directory.path, source)
        factory = create_factory(spec.estimator, self._competition.store)
        recipe = self._recipe_loader.merge_recipes(spec.features, f"{source}: features")
        if spec.kind in LEARNERS and LEARNERS[spec.kind].needs_panel:
            if not self._competition.forecast:
                raise FoldwiseError(f"{source}: kind: {spec.kind!r} needs a [forecast] table in competition.toml.")
            if spec.series_transform or spec.recursive:
                raise FoldwiseError(f"{source}: series_transform and recursive do not apply to kind={spec.kind!r}.")
            recipe = replace(recipe, has_forecast_keys=True)
        if self._competition.spec.forecast and (spec.extra or spec.pseudo_labels):
            problem = f"{'extra' if spec.extra else 'pseudo_labels'} does not apply to a forecast"
            raise FoldwiseError(f"{source}: {problem}, whose rows all belong to the competition's series.")
        spec, recipe = apply_forecast_options(spec, recipe, self._competition, source)
        # Options that have their defaults are not hashed, so that adding an option outdates no run.
        options = spec.model_dump(mode="json", include=set(FitOptions.model_fields), exclude_defaults=True)
        extra_source, pseudo_label_source = None, self._resolve_pseudo_label_source(name, spec, settings, source)
        # The names of runs and files are replaced by the keys of their contents, so that renames outdate nothing.
        if spec.offset:
            if spec.offset_column:
                raise FoldwiseError(f"{source}: offset={spec.offset!r} and offset_column cannot both be set.")
            offset_run = self._recipe_loader.resolve_run(spec.offset, f"{source}: offset")
            recipe, options["offset"] = add_offset_step(recipe, offset_run, self._competition, source), offset_run.key
        if spec.extra:
            location = f"{source}: extra"
            extra_source = ExtraSource.from_pattern(self._competition, spec.extra.file, spec.extra.rename, location)
            recipe, options["extra"]["file"] = add_flag_step(recipe, spec.extra.flag, source), extra_source.key
        if pseudo_label_source:
            options["pseudo_labels"]["source"] = pseudo_label_source.key
        model_key = compute_key(_REVISION, self._competition.key, recipe.key, factory.key, options)
        flattened = {key: value for key, value in settings.items() if key != "extends"}
        config_files = config_files or {self.config_directory.get_file_path(name): flattened}
        facts = ModelFacts(
            model_key, spec.kind, spec.params, spec.target_transform, recipe, factory.create_learner, factory.code_files
        )
        key = resolve_run_key(facts, self._competition)
        if "." in spec.kind and is_released_run(key, self._competition):
            # Nested fits and refits must get the matrix that the stored run was fitted to.
            factory = replace(factory, create_learner=create_factory(RELEASED_OPTIONS).create_learner)
        model = Model(name, spec, factory, recipe, key, config_files, extra_source, pseudo_label_source)
        if postprocessor := Postprocessor.from_settings(spec.postprocess, self.config_directory.path, source):
            processed_key = compute_key(key, postprocessor.key)
            return replace(model, key=processed_key, postprocessor=postprocessor, unprocessed_key=key)
        return model

    def read_settings(self, name: str, referenced_by: str = "", files: SourceFiles | None = None) -> Settings:
        """Return a model's settings, merged over those of the model that it extends.

        Args:
            name: The model's name.
            referenced_by: The file and key that name the model, for error messages.
            files: The files read so far, for cycle detection. Each file that is read is added.
        """
        files = {} if files is None else files
        if (path := self.config_directory.get_file_path(name)) in files:
            cycle = " > ".join(file.stem for file in [*files, path])
            raise FoldwiseError(f"{referenced_by}: these models extend each other: {cycle}.")
        files[path] = None
        return self.merge_inherited_settings(name, self.config_directory.read_settings(name, referenced_by), files)

    def merge_inherited_settings(self, name: str, settings: Settings, files: SourceFiles | None = None) -> Settings:
        """Merge `settings` of the model `name` over those that it extends. `files` is as for `read_settings`."""
        if not isinstance(parent := settings.get("extends"), str):
            return settings
        inherited = self.read_settings(parent, f"{self.config_directory.get_relative_path(name)}: extends", files)
        # One learner's hyperparameters do not apply to another.
        if settings.get("kind", inherited.get("kind")) != inherited.get("kind"):
            inherited = {key: value for key, value in inherited.items() if key not in ("params", "tune", "estimator")}
        return merge_model_settings(inherited, settings)

    def _resolve_pseudo_label_source(
        self, name: str, spec: ModelSpec, settings: Settings, source: str
    ) -> RunReference | None:
        if not spec.pseudo_labels:
            return None
        if spec.pseudo_labels.source not in (None, name):
            return self._recipe_loader.resolve_run(str(spec.pseudo_labels.source), f"{source}: pseudo_labels.source")
        plain_settings = {key: value for key, value in settings.items() if key not in ("pseudo_labels", "refit")}
        return self.create_model(name, plain_settings).create_reference()


def get_canonical_name(model_settings: Settings, param_name: str) -> str:
    """Return the canonical name of the parameter `param_name` of the learner that `model_settings` define."""
    # `kind` is not validated yet, and may be unhashable.
    if (kind := model_settings.get("kind")) not in list(LEARNERS):
        return param_name
    return LEARNERS[kind].get_canonical_names().get(param_name, param_name)


def merge_model_settings(base: Settings, overrides: Settings) -> Settings:
    """Return the model settings `base` updated with `overrides`. A parameter replaces any alias of it in `base`."""
    base_params, new_params = base.get("params"), overrides.get("params")
    if isinstance(base_params, dict) and isinstance(new_params, dict):
        new_names = {get_canonical_name(base | overrides, name): name for name in new_params}
        renamed = {
            new_names.get(get_canonical_name(base | overrides, name), name): value
            for name, value in base_params.items()
        }
        base = base | {"params": renamed}
    # Setting `pseudo_labels.weight` must keep the source of `pseudo_labels = "blend"`.
    tables = {key: value for key, value in expand_short_forms(base).items() if isinstance(overrides.get(key), dict)}
    return merge_settings(base | tables, overrides)
