"""Reading a workspace's definitions, computing their keys and finding their stored runs. Nothing is fitted here."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.engine.failures import FailureLog
from foldwise.engine.run_resolver import RunResolver
from foldwise.ensembles.released_runs import is_released_score_valid, iter_released_runs
from foldwise.ensembles.spec import Ensemble, EnsembleLoader
from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.features.recipe import CachedRecipeLoader, RecipeLoader
from foldwise.features.run_references import RunReference
from foldwise.models.released_scores import correct_block_scores, has_wrong_scores
from foldwise.models.run_history import RunHistory, is_run_reference
from foldwise.models.runs import Run
from foldwise.models.spec import Model, ModelLoader
from foldwise.storage.process_registry import register_process
from foldwise.storage.store import Store

# One row of a command's output table, by column name.
Row = dict[str, Any]


class Catalog:
    """The competition, recipes, models and ensembles of one workspace, for the duration of one command.

    Args:
        root: The workspace directory.
        data_directory: A directory that overrides the location of the competition's files.
        is_quick: Whether to hold out only one fold. Quick runs have their own keys.
    """

    def __init__(self, root: Path, data_directory: Path | None = None, is_quick: bool = False) -> None:
        self.root = root.resolve()
        self.data_directory = data_directory
        self.competition = Competition(Store(self.root), data_directory, is_quick=is_quick)
        register_process(self.root, self)
        self.history = RunHistory(self.competition)

        # A method would form a cycle, and the workspace would stay marked as in use until a garbage collection.
        def resolve_run(name: str, location: str) -> RunReference:
            return resolver.resolve_run(name, location)

        self._resolve_run = resolve_run
        self.recipes = self.create_recipe_loader()
        self.models = ModelLoader(self.competition, self.recipes)
        self.ensembles = EnsembleLoader(self.competition, self.models.config_directory)
        resolver = RunResolver(self.models, self.ensembles, self.history)
        self.failures = FailureLog(self.root)
        self._built_runs: dict[str, Run | None] = {}
        self._stored_runs: dict[str, Run | None] = {}
        self._accepts_outdated_scores = False
        self._model_cache: dict[str, Model] = {}
        self._cached_model_loader = ModelLoader(
            self.competition, CachedRecipeLoader(self.competition, self._resolve_run)
        )
        if duplicates := set(self.model_names) & set(self.ensemble_names):
            raise FoldwiseError(f"{format_names(sorted(duplicates))} names both a model and an ensemble. Rename one.")

    @property
    def model_names(self) -> list[str]:
        return self.models.config_directory.list_names()

    @property
    def ensemble_names(self) -> list[str]:
        return self.ensembles.config_directory.list_names()

    @property
    def names(self) -> list[str]:
        """The names of all models, then of all ensembles."""
        return [*self.model_names, *self.ensemble_names]

    def create_quick_catalog(self) -> "Catalog":
        """Return a catalog of the same workspace that holds out only one fold."""
        return Catalog(self.root, self.data_directory, is_quick=True)

    def create_recipe_loader(self, unsaved_configs: dict[str, Settings] | None = None) -> RecipeLoader:
        """Return a loader whose recipes can read other runs. `unsaved_configs` override or add recipes, by name."""
        return RecipeLoader(self.competition, unsaved_configs, self._resolve_run)

    def create_model_loader(self, unsaved_recipes: dict[str, Settings] | None = None) -> ModelLoader:
        """Return a loader of models, with `unsaved_recipes` in place of the recipe files of the same names."""
        return ModelLoader(self.competition, self.create_recipe_loader(unsaved_recipes))

    def is_model(self, name: str) -> bool:
        """Return whether `name` is a model, as opposed to an ensemble or a NAME@key reference."""
        return name in self._model_cache or self.models.config_directory.get_file_path(name).is_file()

    def validate_names(self, names: Sequence[str]) -> list[str]:
        """Return `names` without duplicates. Raise unless each is a model, an ensemble or a NAME@key reference."""
        return require_names(names, [*self.names, *filter(is_run_reference, names)], "model or ensemble")

    def get_source(self, name: str) -> str:
        """Return the relative path of the file that defines `name`, or `name` itself for a NAME@key reference."""
        if is_run_reference(name):
            return name
        loader = self.models if self.is_model(name) else self.ensembles
        return loader.config_directory.get_relative_path(name)

    def get_failure(self, name: str) -> str | None:
        """Return the error message recorded for a model or ensemble, if any."""
        return self.failures.messages.get(self.get_source(name))

    def get_cached_model(self, name: str) -> Model:
        """Return a model as its files were on first access. Use `models.get_model` to see later edits."""
        if name not in self._model_cache:
            self._model_cache[name] = self._cached_model_loader.get_model(name)
        return self._model_cache[name]

    def validate_model(self, name: str, settings: Settings) -> None:
        """Raise unless `settings` define a valid model `name` whose learner can be created. Nothing is written."""
        model = self.models.create_model(name, self.models.merge_inherited_settings(name, settings))
        model.learner_factory.create_learner().prepare()

    def get_ensemble(self, name: str, ancestors: tuple[str, ...] = ()) -> Ensemble:
        """Return an ensemble's definition. Raise if it is among `ancestors`, the ensembles that contain it."""
        if name in ancestors:
            raise FoldwiseError(f"members: these ensembles contain each other: {' > '.join([*ancestors, name])}.")
        return self.ensembles.get_ensemble(name)

    def find_run(self, name: str, ancestors: tuple[str, ...] = ()) -> Run | None:
        """Return the current run of a model or ensemble, or None if it is not stored or its definition is invalid.

        Args:
            name: A model, an ensemble or a NAME@key reference.
            ancestors: The ensembles being resolved that contain `name`, for cycle detection.
        """
        if name in self._built_runs:
            return self._built_runs[name]
        if name not in self._stored_runs:
            self.competition.key  # noqa: B018 (an error in the data is raised once, not recorded for every file)
            look_up = partial(self._look_up_run, name, ancestors)
            self._stored_runs[name] = self.failures.try_call(self.get_source(name), look_up)
        return self._stored_runs[name]

    def find_ensemble_run(self, ensemble: Ensemble, member_runs: dict[str, Run]) -> Run | None:
        """Return the stored run of `ensemble` over exactly `member_runs`, if any."""
        member_keys = {name: run.key for name, run in member_runs.items()}
        if run := Run.find_by_key(self.competition.store, ensemble.compute_key(member_keys)):
            return run
        if ensemble.postprocessor:
            return None
        for run, revision in iter_released_runs(ensemble, member_keys, self.competition):
            if self._accepts_outdated_scores:
                return run
            is_valid = is_released_score_valid(ensemble, revision, self.competition)
            if is_valid and not has_wrong_scores(run, self.competition):
                return self._correct_intervals(run)
        return None

    def accept_outdated_scores(self) -> None:
        """Also find ensemble runs that only need a new score. A command that only predicts can use them as they are."""
        self._accepts_outdated_scores = True
        self._stored_runs.clear()

    def is_built(self, name: str) -> bool:
        """Return whether this command has already built `name`, or has tried to."""
        return name in self._built_runs

    def record_built_run(self, name: str, run: Run | None) -> None:
        """Make `run` the current run of `name` for the rest of the command. None means that the build failed."""
        self._built_runs[name] = run
        self._stored_runs.clear()

    def _correct_intervals(self, run: Run | None) -> Run | None:
        if run:
            correct_block_scores(run, self.competition)
        return run

    def _look_up_run(self, name: str, ancestors: tuple[str, ...]) -> Run | None:
        if is_run_reference(name):
            return self.history.get_compatible_run(name)
        if self.is_model(name):
            return self._correct_intervals(Run.find_by_key(self.competition.store, self.get_cached_model(name).key))
        ensemble = self.get_ensemble(name, ancestors)
        member_runs = {member: run for member in ensemble.members if (run := self.find_run(member, (*ancestors, name)))}
        return self.find_ensemble_run(ensemble, member_runs) if len(member_runs) == len(ensemble.members) else None


def require_names(names: Sequence[str], valid_names: list[str], entity_type: str) -> list[str]:
    """Return `names` without duplicates. Raise for a name not in `valid_names`, calling it an `entity_type`."""
    for name in names:
        if name not in valid_names:
            raise FoldwiseError(f"There is no {entity_type} {name!r}. {suggest_name(name, valid_names)}")
    return list(dict.fromkeys(names))
