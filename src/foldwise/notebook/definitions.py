"""Writing recipe, model and ensemble files from Python objects."""

import inspect
from pathlib import Path
from typing import Any

from foldwise.config import Config, Settings
from foldwise.config.generated_files import can_write_file, write_generated_file
from foldwise.config.toml_files import validate_name
from foldwise.config.user_code import is_user_code
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.features.recipe import RAW_RECIPE_NAME
from foldwise.models.learners.estimator import import_estimator
from foldwise.notebook.settings import convert_column_names, convert_settings, convert_value, require_none_is_default
from foldwise.notebook.source import SourceModuleBuilder


def define_recipe(catalog: Catalog, name: str, steps: list[Any], base: str | list[str]) -> None:
    """Validate and write the recipe `name` of `catalog`. `steps` and `base` are as in `Workspace.add_recipe`."""
    path = catalog.recipes.directory.get_file_path(validate_name(name, "recipe"))
    step_settings = [_convert_step(step if isinstance(step, dict) else {"use": step}) for step in steps]
    modules: dict[Path, str] = {}
    for number, step in enumerate(step_settings, 1):
        if callable(step.get("use")) or hasattr(step.get("use"), "transform"):
            # One module for each step, so that editing one function does not invalidate the other steps' results.
            module, module_path = SourceModuleBuilder(), path.with_name(f"{name}_{number}.py")
            expression = module.build_expression(step["use"])
            function_name = expression if expression.isidentifier() else "step"
            modules[module_path] = module.render_source("" if expression.isidentifier() else f"step = {expression}")
            step["use"] = f"{module_path.name}:{function_name}"
    settings = {"base": convert_value(base or RAW_RECIPE_NAME), "step": step_settings}
    _prepare_definition_files(path, modules)
    catalog.create_recipe_loader({name: settings}).get_recipe(name)
    write_generated_file(path, settings)


def define_model(catalog: Catalog, name: str, learner: Any, settings: Settings) -> None:
    """Validate and write the model `name` of `catalog`.

    `learner` is a `kind`, an estimator or an estimator class. It may be None if `settings` has `extends`.
    """
    path = catalog.models.config_directory.get_file_path(validate_name(name, "model"))
    if name in catalog.ensemble_names:
        raise FoldwiseError(f"The name {name!r} belongs to an ensemble.")
    modules: dict[Path, str] = {}
    params = settings.get("params") or {}
    if any(value is None for value in params.values()):
        is_import_path = isinstance(learner, str) and "." in learner and not is_user_code(learner)
        factory = getattr(import_estimator(learner, {}), "factory", None) if is_import_path else learner
        if isinstance(factory, type) and not issubclass(factory, Config):
            require_none_is_default(factory, params, "Pass an instance of the estimator instead.")
    if any(map(_is_code, params.values())) and (learner is None or isinstance(learner, str)):
        settings = settings | {"params": _convert_code_params(params, path, modules)}
    settings = _convert_postprocess_code(convert_settings(settings), path, modules)
    if learner is not None and not isinstance(learner, str):
        module = SourceModuleBuilder()
        expression = module.build_expression(learner, "random_state")
        source = "" if isinstance(learner, type) else f"def make(random_state=0):\n    return {expression}"
        modules[path.with_name(f"{name}_model.py")] = module.render_source(source)
        learner = f"{name}_model.py:{'make' if source else expression}"
    settings = {"kind": learner} | settings if learner else settings
    _prepare_definition_files(path, modules)
    catalog.validate_model(name, settings)
    write_generated_file(path, settings)


def define_ensemble(catalog: Catalog, name: str, settings: Settings) -> None:
    """Validate `settings`, and write them as the ensemble `name` of `catalog`."""
    path = catalog.ensembles.config_directory.get_file_path(validate_name(name, "ensemble"))
    if catalog.is_model(name):
        raise FoldwiseError(f"The name {name!r} belongs to a model.")
    modules: dict[Path, str] = {}
    settings = _convert_postprocess_code(convert_settings(settings), path, modules)
    _prepare_definition_files(path, modules)
    catalog.ensembles.create_ensemble(name, settings)
    write_generated_file(path, settings)


def _is_code(value: Any) -> bool:
    """Return whether the parameter `value` is a function, one of CatBoost's custom objects, or a list with one."""
    if isinstance(value, list | tuple):
        return any(map(_is_code, value))
    return callable(value) or any(hasattr(value, name) for name in ("calc_ders_range", "calc_ders_multi", "evaluate"))


def _convert_code_params(params: Settings, model_path: Path, modules: dict[Path, str]) -> Settings:
    """Return `params` with each objective or metric as a `file.py:name`, and add its source to `modules`."""
    if "callbacks" in params:
        raise FoldwiseError("params.callbacks: callbacks are not supported. Set `early_stopping_rounds` instead.")

    def convert_code(value: Any, file_stem: str) -> Any:
        if not _is_code(value):
            return value
        if isinstance(value, list | tuple):
            return [convert_code(item, f"{file_stem}_{number}") for number, item in enumerate(value, 1)]
        return _add_code_module(value, model_path.with_name(f"{file_stem}.py"), modules)

    return {key: convert_code(value, f"{model_path.stem}_{key}") for key, value in params.items()}


def _convert_postprocess_code(settings: Settings, definition_path: Path, modules: dict[Path, str]) -> Settings:
    """Return `settings` with each function under `postprocess` as a `file.py:name`, and add its source to `modules`."""
    if "postprocess" not in settings:
        return settings
    entries = settings["postprocess"]
    entries = list(entries) if isinstance(entries, list) else [entries]
    for index, entry in enumerate(entries):
        options = entry if isinstance(entry, dict) else {"use": entry}
        if callable(options.get("use")):
            module_path = definition_path.with_name(f"{definition_path.stem}_postprocess_{index + 1}.py")
            entries[index] = options | {"use": _add_code_module(options["use"], module_path, modules)}
    return settings | {"postprocess": entries}


def _add_code_module(value: Any, module_path: Path, modules: dict[Path, str]) -> str:
    """Add the source of the function or object `value` to `modules` as `module_path`, and return its `file.py:name`."""
    module = SourceModuleBuilder()
    expression = module.build_expression(value) if hasattr(value, "__name__") else module.build_instance(value)
    modules[module_path] = module.render_source("" if expression.isidentifier() else f"function = {expression}")
    return f"{module_path.name}:{expression if expression.isidentifier() else 'function'}"


def _convert_step(step: Settings) -> Settings:
    use = step.get("use")
    if isinstance(use, str):
        return convert_column_names(convert_settings(step))
    if inspect.isfunction(use):
        require_none_is_default(use, step, "Make None the parameter's default.")
    # A function's other keys are its own arguments, which need not name columns.
    settings = convert_settings(step)
    return settings | convert_column_names({key: settings[key] for key in settings.keys() & {"columns"}})


def _prepare_definition_files(definition_path: Path, modules: dict[Path, str]) -> None:
    """Write the source of each of `modules`. Raise first if one of them, or `definition_path`, is the user's file."""
    for path in [*modules, definition_path]:
        if not can_write_file(path):
            source = f"{path.parent.name}/{path.name}"
            raise FoldwiseError(f"{source} was not written from Python, or was edited. Delete it, or use another name.")
    for path, text in modules.items():
        write_generated_file(path, text)
