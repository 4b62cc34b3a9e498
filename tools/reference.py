"""Print docs/reference.md from the settings classes, so that each key is documented once, at its definition."""

import ast
import inspect
import itertools
import json

from pydantic.fields import FieldInfo

from foldwise.competition.forecast.spec import ForecastSpec
from foldwise.competition.metrics import CustomMetricSpec
from foldwise.competition.relations.spec import TableSpec
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.submission_spec import SubmissionSpec
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.ensembles import METHODS
from foldwise.features.recipe import RecipeSpec
from foldwise.features.step import FittedStep, HistoryStep, SupervisedStep
from foldwise.features.steps import STEPS
from foldwise.models.learners import LEARNERS
from foldwise.models.learners.estimator_options import EstimatorOptions
from foldwise.models.postprocessing import OPERATIONS
from foldwise.models.spec import ModelSpec
from foldwise.models.training_options import ExtraOptions, PseudoLabelOptions, RefitOptions
from foldwise.readers.spec import ReadSpec
from foldwise.search.space import Range

STEP_LABELS = {HistoryStep: "History", SupervisedStep: "Supervised", FittedStep: "Unsupervised, takes `fit_on`"}
TASK_LABELS = {"binary": "classification", "multiclass": "classification", "regression": "regression"}


def read_field_docstrings(config: type) -> dict[str, str]:
    """Return the string literal that follows each field in the source of the class `config` or of its bases."""
    docstrings = {}
    for base in reversed(config.__mro__):
        if base.__module__.startswith("foldwise"):
            for statement, successor in itertools.pairwise(ast.parse(inspect.getsource(base)).body[0].body):
                if isinstance(statement, ast.AnnAssign) and isinstance(successor, ast.Expr):
                    docstrings[statement.target.id] = " ".join(successor.value.value.split())
    return docstrings


def format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default_factory or field.default in (None, [], {}, "") else f"`{json.dumps(field.default)}`"


def format_choices(schema: dict) -> str:
    """Return the values that a field's JSON `schema` enumerates, as a sentence, or "" if there are none."""
    variants = [schema, schema.get("items", {}), *schema.get("anyOf", [])]
    choices = ", ".join(f"`{choice}`" for variant in variants for choice in variant.get("enum", []))
    return f"{choices}." if choices else ""


def format_section(title: str, config: type, note: str = "", excluded_keys: tuple[str, ...] = ()) -> str:
    """Return `title`, the docstring of the class `config`, `note`, and a table of its keys but `excluded_keys`."""
    docstrings, schemas = read_field_docstrings(config), config.model_json_schema()["properties"]
    table_rows = []
    for name, field in config.model_fields.items():
        if name not in excluded_keys:
            meaning = f"{format_choices(schemas[name])} {docstrings.get(name, '')}".strip()
            table_rows.append(f"| `{name}` | {format_default(field)} | {meaning} |")
    table = "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *table_rows]) if table_rows else ""
    return "\n\n".join(filter(None, [f"### {title}", inspect.getdoc(config), note, table]))


def format_step_section(name: str, step: type) -> str:
    note = next((label for base, label in STEP_LABELS.items() if issubclass(step, base)), "Unsupervised") + "."
    if step.default_columns:
        note += f" By default it takes every {' or '.join(step.default_columns)} column."
    return format_section(f"`{name}`", step, note, excluded_keys=("columns", "fit_on"))


def format_learner_section(name: str, learner: type) -> str:
    note = f"Supports {' and '.join(dict.fromkeys(TASK_LABELS[task] for task in learner().tasks))}."
    if tuned_keys := ", ".join(f"`{key.removeprefix('params.')}`" for key in learner.search_space):
        note += f" By default `tune` searches {tuned_keys}."
    return format_section(f"`{name}`", learner, note)


def format_reference() -> str:
    """Return the Markdown text of docs/reference.md."""
    blocks = [
        "# Reference",
        "Every key of every workspace file. `make reference` generates this page from the code.",
        "## competition/competition.toml",
        format_section("Top level", CompetitionSpec),
        format_section("`[read]`", ReadSpec),
        format_section("`[validation]`", ValidationSpec),
        format_section("`[metric]`", CustomMetricSpec),
        format_section("`[submission]`", SubmissionSpec),
        format_section("`[forecast]`", ForecastSpec),
        format_section("`[tables.NAME]`", TableSpec),
        "## features/NAME.toml",
        format_section("Top level", RecipeSpec),
        format_section("Keys that steps share", FittedStep),
        *itertools.starmap(format_step_section, STEPS.items()),
        "## models/NAME.toml",
        format_section("Top level", ModelSpec),
        format_section("`[estimator]`", EstimatorOptions),
        format_section("`[extra]`", ExtraOptions),
        format_section("`[pseudo_labels]`", PseudoLabelOptions),
        format_section("`[refit]`", RefitOptions),
        *(format_section(f"`{name}` under `postprocess`", operation) for name, operation in OPERATIONS.items()),
        format_section("A range under `[tune]`", Range),
        *itertools.starmap(format_learner_section, LEARNERS.items()),
        "## ensembles/NAME.toml",
        f"`method` is one of the following. `members`: {read_field_docstrings(METHODS['mean'])['members']}",
        *(format_section(f"`{name}`", method, excluded_keys=("members",)) for name, method in METHODS.items()),
    ]
    return "\n\n".join(blocks)


if __name__ == "__main__":
    print(format_reference())
