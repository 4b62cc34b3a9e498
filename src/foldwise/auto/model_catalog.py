"""The recipes and models of one `auto` call. New ones are saved as files only after a model has run with them."""

import contextlib
from collections.abc import Collection

from foldwise.auto.profile import BASE_RECIPE
from foldwise.auto.recipes import RecipeCandidate
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.models.runs import Run
from foldwise.models.spec import Model
from foldwise.storage.atomic import write_text


class ModelCatalog:
    """Adds unsaved definitions to `catalog`. An existing file is never overwritten, so the user's edits take effect.

    Attributes:
        recipe_candidates: The generated recipes by name, whether saved or not.
        runs: The current run of each model that has one, by name.
        excluded_names: The models that this call neither runs nor blends.
        speedups: How many times faster each model of this call ran for the idle cores that it got.
    """

    def __init__(self, catalog: Catalog, excluded_names: Collection[str] = ()) -> None:
        self._catalog, self.excluded_names = catalog, excluded_names
        self.recipe_candidates: dict[str, RecipeCandidate] = {}
        self.speedups: dict[str, float] = {}
        names = [name for name in catalog.model_names if name not in excluded_names]
        self.runs = {name: run for name in names if (run := catalog.find_run(name))}

    def get_recipe_candidates(self, names: list[str]) -> list[RecipeCandidate]:
        """Return the recipes called `names`. The base recipe stands in for a user's, whose size is unknown."""
        return [self.recipe_candidates.get(name, self.recipe_candidates[BASE_RECIPE]) for name in names]

    def estimate_seconds(self, name: str) -> float:
        """Return the duration that the finished model `name` would have had without idle cores."""
        return self.runs[name].record["seconds"] * self.speedups.get(name, 1)

    def get_unsaved_recipes(self) -> dict[str, Settings]:
        """Return the settings of each generated recipe that has no file, by name."""
        get_path = self._catalog.recipes.directory.get_file_path
        return {name: recipe.settings for name, recipe in self.recipe_candidates.items() if not get_path(name).exists()}

    def create_model(self, name: str, settings: Settings) -> Model:
        """Return the model `name` with `settings`, whose recipes may be unsaved."""
        return self._catalog.create_model_loader(self.get_unsaved_recipes()).create_model(name, settings)

    def save_model(self, name: str, settings: Settings, run: Run) -> None:
        """Write `settings` as the model `name`, with its recipes, unless it has a file. Add `run` to `runs`."""
        path = self._catalog.models.config_directory.get_file_path(name)
        if not path.exists():
            for recipe_name in settings.get("features", []):
                self._save_recipe(recipe_name)
            write_text(path, format_toml(settings))
        # A file that already existed, or was edited during the fit, may define a different model.
        with contextlib.suppress(FoldwiseError):
            if self._catalog.models.get_model(name).key == run.key:
                self.runs[name] = run

    def _save_recipe(self, name: str) -> None:
        if settings := self.get_unsaved_recipes().get(name):
            self._save_recipe(settings.get("base", ""))
            write_text(self._catalog.recipes.directory.get_file_path(name), format_toml({"base": "raw"} | settings))
