"""What the side tables give `auto`: the recipe that the base recipe builds on, and the origin of its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from foldwise.competition.competition import Competition
from foldwise.competition.metrics import Metric
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.recipe import RecipeLoader
from foldwise.features.step import Step
from foldwise.features.steps.table_aggregates import AggregateTable
from foldwise.features.steps.table_join import TableJoin
from foldwise.models.runs import Run
from foldwise.storage.atomic import write_text
from foldwise.storage.columns import Column

TABLES_RECIPE = "auto_tables"


@dataclass(frozen=True)
class TablesProfile:
    """The features of `TABLES_RECIPE`.

    Attributes:
        column_names: The columns that each declared table gives, by the table's name.
        joined_names: The columns that come from lookups, as opposed to aggregations.
        token_set_names: The text columns that list the levels of a category, and so have no word order.
        encoding_steps: Steps that target-encode the categories of child tables. The feature search evaluates them.
    """

    column_names: dict[str, list[str]] = field(default_factory=dict)
    joined_names: list[str] = field(default_factory=list)
    token_set_names: list[str] = field(default_factory=list)
    encoding_steps: list[Settings] = field(default_factory=list)

    def compute_gain_shares(self, importances: dict[str, float]) -> dict[str, float]:
        """Return each table's fraction of a model's `importances`, which are by column name.

        A derived column, such as `COLUMN_count`, counts for the table of the longest name that it starts with.
        """
        tables = {column: table for table, columns in self.column_names.items() for column in columns}
        shares, total = dict.fromkeys(self.column_names, 0.0), sum(importances.values()) or 1
        for name, gain in importances.items():
            while name and name not in tables:
                name = name.rpartition("_")[0]
            if name:
                shares[tables[name]] += gain / total
        return shares

    def format_contributions(self, runs: Iterable[Run], metric: Metric) -> str:
        """Return each table's number of features, and its share of the gain in the best `boost` among `runs`."""
        boosted_runs = [run for run in runs if run.record["kind"] == "boost"]
        best_run = min(boosted_runs, key=lambda run: metric.convert_to_error(run.score), default=None)
        importances = best_run.record["importances"] if best_run else {}
        shares, entries = self.compute_gain_shares(importances), []
        for name in sorted(shares, key=lambda name: -shares[name]):
            count = len(self.column_names[name])
            entry = f"{name}: {count or 'no'} feature{'' if count == 1 else 's'}"
            entries.append(f"{entry}, {shares[name]:.0%} of the gain" if count and importances else entry)
        return "; ".join(entries)


def profile_tables(
    competition: Competition, datasets: DatasetBuilder, dropped_columns: list[str], time_limit: float
) -> tuple[TablesProfile, dict[str, Column]]:
    """Write `TABLES_RECIPE` unless it has a file, and return its profile and its columns.

    Args:
        competition: A competition with `[tables]`.
        datasets: Builds the recipe.
        dropped_columns: The raw columns that the base recipe will drop.
        time_limit: The duration of the whole `auto` call, which limits the number of features.
    """
    from foldwise.auto.table_recipe import TableRecipeGenerator

    generator, recipes = TableRecipeGenerator(competition, datasets, time_limit), RecipeLoader(competition)
    path, settings = recipes.directory.get_file_path(TABLES_RECIPE), None
    if not path.exists():
        settings = {"base": "raw", "step": generator.generate_steps(dropped_columns)}
        recipes = RecipeLoader(competition, {TABLES_RECIPE: settings})
    columns = datasets.get_dataset(recipes.get_recipe(TABLES_RECIPE), competition.folds.splits[-1]).columns
    if settings:
        write_text(path, format_toml(settings))
    column_names: dict[str, list[str]] = {name: [] for name in competition.spec.tables}
    for name, column in columns.items():
        lineage = datasets.column_lineages.get(column.key)
        if lineage and (table_name := _get_table_name(lineage.runner.step)):
            column_names[table_name].append(name)
    joined_names = [name for table_name in generator.lookup_names for name in column_names[table_name]]
    side_names = [name for names in column_names.values() for name in names]
    token_set_names = [] if generator.has_free_text else [name for name in side_names if columns[name].role == "text"]
    return TablesProfile(column_names, joined_names, token_set_names, generator.build_encoding_steps()), columns


def _get_table_name(step: Step) -> str | None:
    """Return the declared table that the bound `step` reads, if any."""
    if isinstance(step, TableJoin):
        return next(iter(step.table_names), None)
    return step.table if isinstance(step, AggregateTable) else None
