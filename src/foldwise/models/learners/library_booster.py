"""The base class of the learners that wrap LightGBM, XGBoost and CatBoost."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, PrivateAttr, ValidationError, model_validator

from foldwise.competition.losses import NativeLoss
from foldwise.config import ADDED_AFTER_RELEASE, Settings
from foldwise.config.base import describe_validation_error
from foldwise.config.user_code import UserCode, is_user_code
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.models.learner import ALL_TASKS, DeviceLearner, Job, Tasks
from foldwise.models.learners import library_settings
from foldwise.models.learners.boosting import GradientBooster
from foldwise.models.learners.column_params import resolve_column_names
from foldwise.models.learners.library_objectives import (
    ABSOLUTE,
    CROSS_ENTROPY,
    QUANTILE,
    RELATIVE,
    RELATIVE_LOSSES,
    SOFTMAX,
    ObjectiveTraits,
)
from foldwise.storage.columns import Frame

_UNSUPPORTED_PARAMS = {
    "callbacks": "callbacks are not supported. To stop early, set `early_stopping_rounds`.",
    "eval_set": "the evaluation rows come from the folds. Remove this parameter.",
    "target_border": "the competition's target sets the classes. Use `derive` in competition.toml.",
    "text_features": "a library gets no raw text. Add a `tfidf` or `embed` step to the recipe.",
    "ignore_column": "use a recipe's `drop` step instead.",
}
_OWN_FIELD_NAMES = {*library_settings.FIELD_NAMES, "ranking_loss", "survival_loss", "defaults"}
# `Job.seed` is this multiple of the model's seed, plus the index of the split.
_SEED_STRIDE = 1_000


class LibraryBooster(DeviceLearner, GradientBooster):
    """A booster from another library, whose `[params]` take that library's own names and values.

    Attributes:
        objective_key: The canonical name of the parameter that sets the objective.
        objectives: The supported objectives, by the library's name.
        metrics: For each evaluation metric of the library, whether higher is better.
        binary_metrics: The binary form of each multiclass metric, for a target with two classes.
        metric_index: The element of a list of metrics that stops the training.
        library_round_count: The library's default number of rounds.
        column_param_names: The parameters that refer to columns.
        target_unit_params: The parameters whose values are in the unit of a regression's target.
        target_origin_params: The parameters under which a fit depends on where the target's zero is.
    """

    model_config = ConfigDict(extra="allow")

    defaults: Annotated[Literal["foldwise", "library"], ADDED_AFTER_RELEASE] = "foldwise"
    """With `library`, each parameter that is not set has the library's default, as it does in a notebook."""

    objective_key: ClassVar[str] = "objective"
    objectives: ClassVar[Mapping[str, ObjectiveTraits]] = {}
    metrics: ClassVar[Mapping[str, bool]] = {}
    binary_metrics: ClassVar[Mapping[str, str]] = {}
    metric_index: ClassVar[int] = 0
    library_round_count: ClassVar[int] = 100
    column_param_names: ClassVar[tuple[str, ...]] = ()
    target_unit_params: ClassVar[tuple[str, ...]] = ()
    target_origin_params: ClassVar[tuple[str, ...]] = ()

    _user_code: dict[str, UserCode] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _translate_settings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = cls.get_canonical_names()
        params = library_settings.remove_redundant_params(data, names, cls.list_main_names())
        has_library_rounds = any(name != "rounds" and names.get(name) == "rounds" for name in params)
        has_library_patience = any(name != "patience" and names.get(name) == "patience" for name in params)
        params = library_settings.rename_field_aliases(params, names)
        if params.get("defaults") == "library":
            has_library_rounds = True
            params.setdefault("rounds", cls.library_round_count)
        if has_library_rounds or has_library_patience:
            params = cls.translate_early_stopping(params)
        return cls.translate_values(params)

    @classmethod
    def parse_settings(cls, data: Settings, source: str, key_prefix: str = "") -> Self:
        names = cls.get_canonical_names()
        try:
            learner = cls.model_validate(data)
            problems = library_settings.find_conflicting_aliases(learner.model_fields_set, names)
        except ValidationError as error:
            written_names = {names.get(name, name): name for name in data}
            problems = {
                written_names.get(str(details["loc"][0]), str(details["loc"][0])): describe_validation_error(details)
                for details in error.errors()
            }
        if not problems:
            return learner
        # `prepare` finds the other problems, which may need the library. They are all reported together.
        valid_params = {name: value for name, value in data.items() if name not in problems}
        problems |= cls.model_validate(valid_params).find_param_problems()
        raise FoldwiseError(f"{source}: {library_settings.format_problems(problems)}")

    @classmethod
    def list_main_names(cls) -> Collection[str]:
        """Return the names that the library prefers to their aliases if both are set."""
        return ()

    @classmethod
    def translate_early_stopping(cls, params: Settings) -> Settings:
        """Return `params`, whose rounds or early stopping were in the library's terms, with its rule for stopping."""
        return {"patience": 0} | params

    @classmethod
    def translate_values(cls, params: Settings) -> Settings:
        """Return `params` with the library's spellings of values, such as a device's, replaced by the fields'."""
        return params

    @property
    def has_library_defaults(self) -> bool:
        return self.defaults == "library"

    @property
    def objective_name(self) -> str | None:
        """The passed-through objective, as a key of `objectives`."""
        name = self.get_param(self.objective_key)
        return str(name) if name and not is_user_code(name) else None

    @property
    def objective_traits(self) -> ObjectiveTraits | None:
        """The traits of the passed-through objective, if there is one."""
        return self.objectives.get(self.objective_name or "")

    @property
    def custom_objective(self) -> str | None:
        """The `file.py:name` of the user's objective, if there is one."""
        return next(filter(is_user_code, map(self.get_param, ("fobj", self.objective_key))), None)

    @property
    def stopping_metric(self) -> str | None:
        """The library's metric or the `file.py:name` that stops the training, if the model file sets one."""
        for key in ("feval", *library_settings.METRIC_NAMES):
            if names := self.list_metric_names(key):
                return names[self.metric_index]
        return None

    @property
    def tasks(self) -> Tasks:
        return traits.tasks if (traits := self.objective_traits) else ALL_TASKS

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        if self.custom_objective:
            return ()
        if traits := self.objective_traits:
            return (traits.native_loss,) if traits.native_loss else ()
        return super().native_losses

    @property
    def boosting_rate(self) -> float | None:
        return self.get_numeric_param("learning_rate", self.learning_rate) if self.stops_early else None

    @property
    def gives_margins(self) -> bool:
        return bool((traits := self.objective_traits) and traits.link != "logit")

    @property
    def supports_initial_scores(self) -> bool:
        traits = self.objective_traits
        return not traits or traits == CROSS_ENTROPY or traits.standard in ("logistic", "softmax")

    @property
    def needs_raw_target(self) -> bool:
        return bool(self.custom_objective) or self.objective_name == "reg:squaredlogerror"

    @property
    def is_shift_equivariant(self) -> bool:
        traits = self.objective_traits
        has_origin = self._reads_target_values or any(map(self.get_param, self.target_origin_params))
        return (not traits or traits.is_shift_equivariant) and not has_origin

    @property
    def is_scale_equivariant(self) -> bool:
        traits = self.objective_traits
        has_unit = self._reads_target_values or any(map(self.get_param, self.target_unit_params))
        return (not traits or traits.is_scale_equivariant) and not has_unit

    @property
    def has_column_params(self) -> bool:
        """Whether a parameter refers to columns, so that the library must get them in the recipe's order."""
        return any(map(self.get_param, self.column_param_names))

    def resolve_user_code(self, config_directory: Path, source: str) -> tuple[Path, ...]:
        """Hash each `file.py:name` of the model file `source` in `config_directory`, and return the code's files."""
        for reference in map(str, filter(is_user_code, [self.custom_objective, self.stopping_metric])):
            self._user_code[reference] = UserCode.resolve_reference(reference, config_directory, f"{source}: params")
        return tuple(path for code in self._user_code.values() for path in code.source_files)

    def load_user_code(self, reference: str) -> Any:
        """Return the object that `reference` names. A class is instantiated."""
        value = self._user_code[reference].load()
        return value() if isinstance(value, type) else value

    def dump_settings(self) -> Settings:
        return self._remove_unused_defaults(super().dump_settings())

    def dump_key_settings(self, include: set[str] | None = None) -> Settings:
        names, settings = self.get_canonical_names(), self._remove_unused_defaults(super().dump_key_settings(include))
        settings = {name: value for name, value in settings.items() if names.get(name) != "threads"}
        code_keys = [code.key for code in self._user_code.values()]
        return settings | {"user_code": code_keys} if code_keys else settings

    def list_param_names(self) -> Collection[str]:
        """Return every parameter name that the library accepts. This may import the library."""
        return self.get_canonical_names().keys()

    def list_metric_names(self, key: str) -> list[str]:
        """Return the metrics that the parameter with the canonical name `key` lists."""
        value = self.get_param(key) or []
        return list(map(str, value if isinstance(value, list) else [value]))

    def get_metric_family(self, name: str) -> str:
        """Return the key in `metrics` of the metric `name`, which may have arguments."""
        return name

    def find_param_problems(self) -> dict[str, str]:
        """Return an error message for each invalid key. A library would ignore it, or reject only the first."""
        problems, known_names = {}, self.list_param_names()
        for key, value in (self.model_extra or {}).items():
            name = self.get_canonical_names().get(key, key)
            if name in _UNSUPPORTED_PARAMS:
                problems[key] = _UNSUPPORTED_PARAMS[name]
            elif key not in known_names:
                problems[key] = f"unknown key. {suggest_name(key, [*known_names, *type(self).model_fields])}"
            elif name in ("seed", "threads") and (not isinstance(value, int) or isinstance(value, bool)):
                problems[key] = f"should be an integer, not {value!r}."
            elif name in ("fobj", "feval") and not all(map(is_user_code, self.list_metric_names(name))):
                problems[key] = f"should name a function as 'file.py:name', not {value!r}."
            elif name == self.objective_key and self.objective_name and not self.objective_traits:
                problems[key] = f"{value!r} is not supported. {suggest_name(self.objective_name, self.objectives)}"
            elif name in library_settings.METRIC_NAMES:
                for metric in self.list_metric_names(name):
                    if not is_user_code(metric) and self.get_metric_family(metric) not in self.metrics:
                        problems[key] = f"{metric!r} is not known. {suggest_name(metric, self.metrics)}"
        return problems

    def prepare(self) -> None:
        super().prepare()
        if problems := self.find_param_problems():
            raise FoldwiseError(library_settings.format_problems(problems))

    def check_objective(self, fit_context: Job) -> None:
        """Raise if the objective or the metric needs queries or events that `fit_context` lacks, or the reverse."""
        native_loss = traits.native_loss if (traits := self.objective_traits) else None
        if fit_context.is_regression and native_loss not in (None, "quantile", fit_context.native_loss):
            setting = "query" if native_loss == "lambdarank" else "event"
            raise FoldwiseError(
                f"params.{self.objective_key}: {self.objective_name!r} needs `{setting}` in competition.toml, "
                "and a metric that uses it."
            )
        if fit_context.has_relative_scores and is_user_code(self.stopping_metric):
            raise FoldwiseError(
                f"params: the {fit_context.native_loss} loss stops on the competition's metric, "
                f"so remove the custom metric {self.stopping_metric!r}."
            )

    def get_library_params(self) -> Settings:
        """Return the settings that go to the library as they are, by their canonical names."""
        applied_names = {*library_settings.APPLIED_NAMES, *library_settings.METRIC_NAMES}
        params = self._dump_canonical_params().items()
        return {name: value for name, value in params if name not in applied_names and not is_user_code(value)}

    def get_param(self, name: str, default: Any = None) -> Any:
        """Return the parameter with the canonical `name`, under whichever name it was set, or `default`."""
        return self._dump_canonical_params().get(name, default)

    def get_numeric_param(self, name: str, default: float) -> float:
        """Return `get_param(name)`, or `default` unless it is a positive number. The library validates it."""
        value = self.get_param(name)
        return value if isinstance(value, int | float) and value > 0 else default

    def is_param_set(self, name: str) -> bool:
        """Return whether the model file sets the parameter with the canonical `name`."""
        return any(self.get_canonical_names().get(key, key) == name for key in self.model_fields_set)

    def get_seed(self, fit_context: Job) -> int:
        """Return the library's seed. One in `[params]` is the same in every fold, and is added to the model's."""
        seed = self.get_param("seed")
        return fit_context.seed if seed is None else seed + fit_context.seed // _SEED_STRIDE

    def get_loss_degree(self, fit_context: Job) -> float:
        objective, traits = str(self.get_param(self.objective_key)).lower(), self.objective_traits
        if "tweedie" in objective:
            # CatBoost has the power in the objective's name.
            match = re.search(r"variance_power=([\d.]+)", objective)
            return 2 - (float(match[1]) if match else self.get_numeric_param("tweedie_variance_power", 1.5))
        if traits in (ABSOLUTE, QUANTILE) or "poisson" in objective:
            return 1
        if traits == RELATIVE or "gamma" in objective:
            return 0
        return 2 if traits else super().get_loss_degree(fit_context)

    def get_thread_count(self, fit_context: Job) -> int:
        """Return the number of threads that `fit_context` allows, or fewer if `[params]` asks for fewer."""
        return int(min(self.get_numeric_param("threads", fit_context.threads), fit_context.threads))

    def get_builtin_metric(self, fit_context: Job) -> str | None:
        """Return the library's metric that the model file sets for early stopping in the fit of `fit_context`."""
        name = self.stopping_metric
        if not name or is_user_code(name) or fit_context.has_relative_scores:
            return None
        return self.binary_metrics.get(name, name) if fit_context.task == "binary" else name

    def convert_to_loss(self, score: float, metric_name: str) -> float:
        """Return `score` of the library's metric `metric_name`, negated if higher is better."""
        return -score if self.metrics.get(self.get_metric_family(metric_name)) else score

    def list_declared_categories(self, frame: Frame) -> list[str]:
        """Return the columns of `frame` that `[params]` declares as categories."""
        return resolve_column_names("cat_features", self.get_param("cat_features"), frame)

    def uses_own_objective(self, fit_context: Job) -> bool:
        """Return whether the fit of `fit_context` has the passed-through objective, and stops early by its loss."""
        if not (traits := self.objective_traits):
            return False
        # For two classes, a multiclass objective is the logistic loss.
        return traits.tasks != SOFTMAX.tasks or fit_context.task == "multiclass"

    @property
    def _reads_target_values(self) -> bool:
        """Whether the user's code or a relative metric would give another result on a standardized target."""
        metric = self.stopping_metric or ""
        is_relative = any(name in metric.lower() for name in (*RELATIVE_LOSSES, "msle", "percentage"))
        return bool(self.custom_objective) or is_user_code(metric) or is_relative

    def _dump_canonical_params(self) -> Settings:
        params = self._remove_unused_defaults(self.model_dump(exclude=_OWN_FIELD_NAMES, exclude_none=True))
        # Passed-through keys come last, so an alias overrides the default of the field that it names.
        return {self.get_canonical_names().get(key, key): value for key, value in params.items()}

    def _remove_unused_defaults(self, settings: Settings) -> Settings:
        if not self.has_library_defaults:
            return settings
        return {name: value for name, value in settings.items() if name in self.model_fields_set | _OWN_FIELD_NAMES}
