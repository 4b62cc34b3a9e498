"""Reading recipes from `features/NAME.toml`, and computing their keys."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.config import Config, NameList, Settings
from foldwise.config.baselines import Baselines
from foldwise.config.toml_files import ConfigDirectory
from foldwise.config.user_code import UserCode, is_user_code
from foldwise.errors import FoldwiseError
from foldwise.features.reordering_scan import may_reorder_rows
from foldwise.features.run_references import RunReadingStep, RunReference, RunResolver
from foldwise.features.step import Step
from foldwise.features.steps import STEPS
from foldwise.features.steps.user_defined import create_user_step
from foldwise.readers.files import find_physical_file
from foldwise.storage.keys import compute_key

RAW_RECIPE_NAME = "raw"


class RecipeSpec(Config):
    """A recipe applies a list of feature steps, in order, to the columns of its base."""

    base: NameList = [RAW_RECIPE_NAME]
    """The recipe, or list of recipes, to start from. `raw` is the competition's original columns."""
    step: list[Settings] = []
    """The steps. Each is a `[[step]]` table whose `use` key names the step."""


@dataclass(frozen=True)
class StepDefinition:
    """One `[[step]]` table of a recipe.

    Attributes:
        location: The file and step number, for error messages.
        key: A hash of the settings, and of the code and data files that they name.
        settings: The resolved settings, for the run record.
        create_step: Returns the step. User code is not executed until this is called.
        baselines: Where to record the versions of the step's external resources.
        runs: The models and ensembles whose predictions the step reads.
        code: The definition of a user-defined step.
    """

    location: str
    key: str
    settings: Settings
    create_step: Callable[[], Step]
    baselines: Baselines | None = None
    runs: tuple[RunReference, ...] = ()
    code: UserCode | None = None


@dataclass(frozen=True)
class Recipe:
    """A resolved recipe. One without `bases` starts from the raw columns. `unsaved_config` overrides `file`.

    With `has_forecast_keys`, its dataset has the raw keys and time of the forecast, whatever its steps did to them.
    """

    name: str
    bases: tuple["Recipe", ...] = ()
    steps: tuple[StepDefinition, ...] = ()
    file: Path | None = None
    unsaved_config: Settings | None = None
    has_forecast_keys: bool = False

    @cached_property
    def key(self) -> str:
        if self.has_forecast_keys:
            return compute_key(replace(self, has_forecast_keys=False).key, "forecast keys")
        if len(self.bases) == 1 and not self.steps:
            return self.bases[0].key
        return compute_key([base.key for base in self.bases], [step.key for step in self.steps])

    def collect_recipe_names(self) -> set[str]:
        """Return the names of this recipe and of all its ancestors."""
        return {self.name}.union(*(base.collect_recipe_names() for base in self.bases))

    def collect_source_files(self) -> dict[Path, Settings | None]:
        """Return the files that define this recipe, each with the unsaved config that overrides it, if any."""
        sources: dict[Path, Settings | None] = {self.file: self.unsaved_config} if self.file else {}
        for base in self.bases:
            sources |= base.collect_source_files()
        for run in (run for step in self.steps for run in step.runs):
            sources |= run.source_files
        return sources | dict.fromkeys(file for step in self.steps if step.code for file in step.code.source_files)

    def collect_runs(self) -> list[RunReference]:
        """Return the runs whose predictions this recipe and its ancestors read."""
        inherited = [run for base in self.bases for run in base.collect_runs()]
        return [*inherited, *(run for step in self.steps for run in step.runs)]

    def describe_lineage(self) -> Settings:
        """Return the resolved settings of this recipe and its ancestors, for the run record."""
        bases = [base.describe_lineage() for base in self.bases]
        return {"name": self.name, "base": bases, "step": [step.settings for step in self.steps]}


class RecipeLoader:
    """Reads the recipes of a workspace.

    Args:
        competition: The workspace's competition.
        unsaved_configs: Settings that override or add recipe files, by name.
        resolve_run: Resolves the models and ensembles that a definition reads. `Catalog.create_recipe_loader` sets it.
    """

    def __init__(
        self,
        competition: Competition,
        unsaved_configs: dict[str, Settings] | None = None,
        resolve_run: RunResolver | None = None,
    ) -> None:
        self.resolve_run = resolve_run or _reject_run
        self.directory = ConfigDirectory(competition.store.root, "features", "recipe")
        self._competition = competition
        self._unsaved_configs = unsaved_configs or {}

    def get_recipe(self, name: str, referenced_by: str = "", dependents: tuple[str, ...] = ()) -> Recipe:
        """Read a recipe and its bases.

        Args:
            name: The recipe's name.
            referenced_by: The file and key that name the recipe, for error messages.
            dependents: The recipes being resolved that build on `name`, for cycle detection.
        """
        source, path = self.directory.get_relative_path(name), self.directory.get_file_path(name)
        if name == RAW_RECIPE_NAME:
            if path.exists():
                raise FoldwiseError(f"{source}: the recipe name {name!r} is reserved. Rename the file.")
            return Recipe(name)
        if name in dependents:
            cycle = " > ".join([*dependents, name])
            raise FoldwiseError(f"{referenced_by}: these recipes build on each other: {cycle}.")
        spec = RecipeSpec.parse_settings(self.read_settings(name, referenced_by), source)
        bases = tuple(self.get_recipe(base, f"{source}: base", (*dependents, name)) for base in spec.base)
        steps = (self._parse_step(settings, f"{source}, step {number}") for number, settings in enumerate(spec.step, 1))
        return Recipe(name, bases, tuple(steps), path, self._unsaved_configs.get(name))

    def read_settings(self, name: str, referenced_by: str = "") -> Settings:
        """Return the unvalidated settings of the recipe `name`. `referenced_by` prefixes an error message."""
        if name in self._unsaved_configs:
            return self._unsaved_configs[name]
        return self.directory.read_settings(name, referenced_by)

    def merge_recipes(self, names: list[str], referenced_by: str) -> Recipe:
        """Return a recipe that joins the recipes `names`. `referenced_by` prefixes an error message."""
        recipes = tuple(self.get_recipe(name, referenced_by) for name in names)
        return recipes[0] if len(recipes) == 1 else Recipe(" + ".join(names), recipes)

    def _parse_step(self, settings: Settings, location: str) -> StepDefinition:
        use = settings.get("use")
        options = {key: value for key, value in settings.items() if key != "use"}
        if is_user_code(use):
            code = UserCode.resolve_reference(str(use), self.directory.path, f"{location}: use", options)
            create_step = partial(self._load_user_step, code, options, location)
            key = _compute_user_step_key(code, options)
            return StepDefinition(location, key, settings | {"reads": code.key}, create_step, code=code)

        file_keys = []

        def resolve_file(pattern: str) -> Path:
            path = self._competition.require_files(pattern, location)[0]
            file_keys.append(self._competition.compute_file_key(path))
            return path

        step = STEPS.resolve_class(use, f"{location}: use").parse_settings(options, location).with_files(resolve_file)
        file_keys += step.attach_competition(self._competition)
        run_names = step.runs if isinstance(step, RunReadingStep) else []
        runs = tuple(self.resolve_run(name, f"{location}: runs") for name in run_names)
        file_keys += [run.key for run in runs]
        step.resolve_resources(self._competition.store)
        resolved = {"use": use, **step.dump_key_settings()}
        baselines = Baselines(self._competition.store.root, compute_key(resolved))
        if changes := baselines.find_changes(step.get_resource_versions(self._competition.store)):
            file_keys.append(compute_key(changes))
        key = compute_key(resolved, step.revision, file_keys)
        if file_keys:
            resolved["reads"] = compute_key(file_keys)
        return StepDefinition(f"{location} ({use})", key, resolved, lambda: step, baselines=baselines, runs=runs)

    def _load_user_step(self, code: UserCode, options: Settings, location: str) -> Step:
        def resolve_file(pattern: str) -> Path:
            path = self._competition.require_files(pattern, location)[0]
            if tracker := code.create_tracker():
                tracker.add_input((find_physical_file(path) or path).resolve())
            return path

        return create_user_step(code.load(), code.name, options, location).with_files(resolve_file)


def _reject_run(name: str, location: str) -> RunReference:
    raise FoldwiseError(f"{location}: this command cannot read the predictions of {name!r}.")


def _compute_user_step_key(code: UserCode, options: Settings) -> str:
    # Release 0.1.0 stored reordered rows unchecked. Only results that it may have scrambled get a new key.
    if any(may_reorder_rows(path, code.name if path == code.path else None) for path in code.source_files):
        return compute_key(code.key, options, "aligned")
    return compute_key(code.key, options)


class CachedRecipeLoader(RecipeLoader):
    """Reads each recipe once, however many models use it. It is for commands that do not modify recipe files."""

    def __init__(self, competition: Competition, resolve_run: RunResolver | None = None) -> None:
        super().__init__(competition, resolve_run=resolve_run)
        self._recipe_cache: dict[str, Recipe] = {}

    def get_recipe(self, name: str, referenced_by: str = "", dependents: tuple[str, ...] = ()) -> Recipe:
        if name not in self._recipe_cache:
            self._recipe_cache[name] = super().get_recipe(name, referenced_by, dependents)
        return self._recipe_cache[name]
