"""`show`: the settings, lineage and provenance of one run."""

import json
from collections.abc import Iterator

from foldwise.config.settings import Settings, flatten_settings
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.execution.output_capture import STDOUT_FILENAME
from foldwise.models.run_history import SHORT_KEY_LENGTH, format_run_reference, is_run_reference
from foldwise.models.runs import Run

_MAX_OUTPUT_LINES = 20
_MAX_PREVIOUS_RUNS = 20


def describe_run(catalog: Catalog, name: str) -> dict[str, list[str]]:
    """Describe the run `name` (NAME or NAME@key) of `catalog` as lines by topic. Nothing is fitted."""
    base_name = name.partition("@")[0]
    run = _find_current_or_latest_run(catalog, name)
    current_run = base_name in catalog.names and catalog.find_run(base_name)
    state = "current" if current_run and current_run.key == run.key else "not current"
    record, competition = run.record, run.record["competition"]
    fold_scores = ", ".join("none" if score is None else f"{score:.5f}" for score in record["fold_scores"])
    settings = flatten_settings({"kind": record["kind"]} | record["settings"])
    rounds = ", ".join("/".join(map(str, counts)) for counts in record.get("rounds", {}).values())
    files = [(part, file) for part, part_files in competition["files"].items() for file in part_files]
    validation = competition["settings"].get("validation", {})
    durations = f"{record['seconds']:.1f} s, after {record.get('recipe_seconds', 0):.1f} s for its recipe"
    libraries = ", ".join(f"{library} {version}" for library, version in record.get("libraries", {}).items())
    topics = {
        "run": [f"{base_name or record['name']}@{run.key[:SHORT_KEY_LENGTH]}, {state}"],
        "score": [f"{record['metric']} {record['score']:.5f}; by fold {fold_scores}"],
        "settings": [_format_assignment(key, value) for key, value in settings.items() if value not in (None, [], {})],
        "rounds": [rounds] if "rounds" in record else [],
        "lineage": list(_format_lineage(catalog, run)),
        "data": [f"{part}: {file['name']} ({file['hash']})" for part, file in files],
        "validation": [", ".join(_format_assignment(*item) for item in validation.items()) or "the default"],
        "time": [f"{durations}; finished {record['finished']}"],
        "libraries": [libraries] if "libraries" in record else [],
        "git": [record["git"] or "not in a repository"],
        "printed": _read_output_tail(run),
        "other runs": list(_format_other_runs(catalog, base_name, run)),
    }
    return {topic: lines for topic, lines in topics.items() if lines}


def _find_current_or_latest_run(catalog: Catalog, name: str) -> Run:
    if is_run_reference(name):
        return catalog.history.find_run(name)
    if run := (name in catalog.names and catalog.find_run(name)) or next(iter(catalog.history.list_runs(name)), None):
        return run
    catalog.validate_names([name])
    catalog.failures.raise_if_any()
    raise FoldwiseError(f"{name} has not been run yet.")


def _read_output_tail(run: Run) -> list[str]:
    path = run.directory / STDOUT_FILENAME
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    return [f"(the last lines of {path})", *lines[-_MAX_OUTPUT_LINES:]] if len(lines) > _MAX_OUTPUT_LINES else lines


def _format_other_runs(catalog: Catalog, name: str, excluded_run: Run) -> Iterator[str]:
    for run in catalog.history.list_runs(name)[:_MAX_PREVIOUS_RUNS]:
        if run.key != excluded_run.key:
            mismatch = catalog.history.describe_mismatch(run)
            yield f"{format_run_reference(run)}  {run.score:.5f}  {run.record['finished']}  {mismatch}"


def _format_lineage(catalog: Catalog, run: Run) -> Iterator[str]:
    if "recipe" in run.record:
        yield from _format_recipe_lines(run.record["recipe"])
    weights = run.member_weights
    for name, key in run.record.get("members", {}).items():
        reference = f"{name.partition('@')[0]}@{key[:SHORT_KEY_LENGTH]}"
        yield f"{reference}, weight {weights[name]:.3f}" if weights else reference
        if (member := Run.find_by_key(catalog.competition.store, key)) and weights.get(name, 1):
            yield from (f"  {line}" for line in _format_lineage(catalog, member))


def _format_recipe_lines(recipe: Settings) -> Iterator[str]:
    yield f"recipe {recipe['name']}"
    for step in recipe["step"]:
        options = [(key, value) for key, value in step.items() if key != "use" and value not in (None, [], "")]
        yield f"  - {step['use']}: {', '.join(_format_assignment(*option) for option in options)}".removesuffix(": ")
    for base in recipe["base"]:
        yield from (f"  {line}" for line in _format_recipe_lines(base))


def _format_assignment(key: str, value: object) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}"
