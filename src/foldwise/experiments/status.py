"""`status`: which models and ensembles are outdated, why, and their estimated run times."""

import statistics
from collections.abc import Container, Iterator

from foldwise.config import Settings
from foldwise.engine.catalog import Catalog, Row
from foldwise.errors import format_names
from foldwise.execution.versions import get_installed_version
from foldwise.models.learners import LEARNERS
from foldwise.models.run_history import describe_changes
from foldwise.models.run_record import RunRecord
from foldwise.models.runs import Run
from foldwise.models.torch_learner import PretrainedLearner

# Merged over both sides of a comparison to hide settings that are reported separately or do not affect a run.
_IGNORED_SETTINGS = dict.fromkeys(["members", "features", "extends", "tried", "tune"])


def get_status(catalog: Catalog) -> list[Row]:
    """Return a row for each model and ensemble of `catalog`.

    `seconds` is the duration of the latest run, or else the median duration of the definitions of the same kind.
    """
    rows = [_build_status_row(catalog, name) for name in catalog.names]
    durations_by_kind: dict[str, list[float]] = {}
    for row in rows:
        if row["seconds"] is not None:
            durations_by_kind.setdefault(row["kind"], []).append(row["seconds"])
    medians = {kind: statistics.median(durations) for kind, durations in durations_by_kind.items()}
    for row in rows:
        row["seconds"] = 0.0 if row["state"] == "current" else row["seconds"] or medians.get(row["kind"])
    return rows


def _build_status_row(catalog: Catalog, name: str) -> Row:
    run = catalog.find_run(name)
    if failure := catalog.get_failure(name):
        return {"name": name, "kind": "", "state": "broken", "seconds": None, "why": failure}
    if catalog.is_model(name):
        kind, pending_members = catalog.get_cached_model(name).spec.kind, []
    else:
        ensemble = catalog.get_ensemble(name)
        kind, pending_members = ensemble.kind, [member for member in ensemble.members if not catalog.find_run(member)]
    last_run = run or next(iter(catalog.history.list_runs(name)), None)
    if pending_members:
        state, reason = "outdated" if last_run else "new", f"members not yet run: {format_names(pending_members)}"
    elif run:
        state, reason = "current", "; ".join(_describe_version_changes(run))
    elif catalog.is_model(name) and Run.is_unfinished(catalog.competition.store, catalog.get_cached_model(name).key):
        state, reason = "unfinished", "resumes from its finished folds"
    elif last_run:
        state, reason = "outdated", _describe_outdated_reason(catalog, name, last_run)
    else:
        state, reason = "new", ""
    seconds = last_run and last_run.record["seconds"] + last_run.record.get("recipe_seconds", 0)
    return {"name": name, "kind": kind, "state": state, "seconds": seconds, "why": reason}


def _describe_outdated_reason(catalog: Catalog, name: str, last_run: Run) -> str:
    if mismatch := catalog.history.describe_mismatch(last_run):
        return mismatch
    record, reasons = last_run.record, []
    if record["table"] != catalog.competition.table_key:
        changes = describe_changes(record["competition"]["settings"], catalog.competition.metadata["settings"])
        if not changes and (revisions := catalog.competition.schema.revisions):
            subject = format_names(filter(None, revisions)) or "some rows"
            reasons.append(f"this version of foldwise reads {subject} differently")
        else:
            reasons.append(f"the competition changed: {changes}")
    describe_definition = _describe_model_changes if catalog.is_model(name) else _describe_ensemble_changes
    reasons += describe_definition(catalog, name, record)
    if any(reasons):
        return "; ".join(filter(None, reasons))
    if record["kind"] in LEARNERS and issubclass(LEARNERS[record["kind"]], PretrainedLearner):
        return "its pretrained weights changed, or this version of foldwise computes it in another way"
    return "this version of foldwise computes it in another way"


def _describe_model_changes(catalog: Catalog, name: str, record: RunRecord) -> Iterator[str]:
    model = catalog.get_cached_model(name)
    current, stored = model.get_metadata(), record["settings"]
    settings = _drop_added_defaults(current["settings"], stored, model.spec.model_fields_set)
    settings["params"] = _drop_added_defaults(current["settings"]["params"], stored["params"], model.spec.params)
    yield describe_changes(stored | _IGNORED_SETTINGS, settings | _IGNORED_SETTINGS)
    yield from _describe_recipe_changes(record["recipe"], current["recipe"])
    if record.get("code") != current["code"] and record["kind"] == current["kind"]:
        yield f"the code of {current['kind']} changed"
    for setting, key in current.get("input_keys", {}).items():
        is_own_source = setting == "pseudo_labels" and not settings[setting].get("source")
        has_same_value = stored.get(setting) == settings.get(setting)
        if record.get("input_keys", {}).get(setting, key) != key and has_same_value and not is_own_source:
            yield f"the file or run under {setting} changed"


def _drop_added_defaults(settings: Settings, stored_settings: Settings, given_names: Container[str]) -> Settings:
    """Return `settings` without those that did not exist for `stored_settings`, unless they are `given_names`."""
    return {name: value for name, value in settings.items() if name in stored_settings or name in given_names}


def _describe_ensemble_changes(catalog: Catalog, name: str, record: RunRecord) -> Iterator[str]:
    ensemble = catalog.get_ensemble(name)
    old_settings = record["settings"] | _IGNORED_SETTINGS | {"method": record["kind"]}
    settings = _drop_added_defaults(ensemble.method.dump_settings(), old_settings, ensemble.method.model_fields_set)
    new_settings = settings | _IGNORED_SETTINGS | {"method": ensemble.kind}
    yield describe_changes(old_settings, new_settings)
    old_keys = record["members"]
    new_keys = {member: run.key for member in ensemble.members if (run := catalog.find_run(member))}
    if added := [member for member, key in new_keys.items() if key not in old_keys.values()]:
        yield f"new or changed members: {format_names(added)}"
    removed = [member for member, key in old_keys.items() if member not in new_keys and key not in new_keys.values()]
    if removed:
        yield f"removed members: {format_names(removed)}"


def _describe_recipe_changes(old_recipe: Settings, new_recipe: Settings) -> Iterator[str]:
    name = new_recipe["name"]
    old_step_names, new_step_names = ([step["use"] for step in recipe["step"]] for recipe in (old_recipe, new_recipe))
    if len(old_recipe["base"]) != len(new_recipe["base"]) or old_step_names != new_step_names:
        yield f"the steps or bases of {name} changed" if old_recipe["name"] == name else f"its recipe is now {name}"
        return
    for old_base, new_base in zip(old_recipe["base"], new_recipe["base"], strict=True):
        yield from _describe_recipe_changes(old_base, new_base)
    for number, (old_step, new_step) in enumerate(zip(old_recipe["step"], new_recipe["step"], strict=True), 1):
        if old_step != new_step:
            has_same_settings = old_step | {"reads": None} == new_step | {"reads": None}
            if has_same_settings and new_step["use"] == "predictions":
                yield f"a run that it reads changed: {new_step['runs']}"
                continue
            file_change = "its pretrained weights changed" if new_step["use"] == "embed" else "its code or file changed"
            change = file_change if has_same_settings else describe_changes(old_step, new_step)
            yield f"{name}, step {number} ({new_step['use']}): {change}"


def _describe_version_changes(run: Run) -> Iterator[str]:
    for library, version in run.record.get("libraries", {}).items():
        if (installed_version := get_installed_version(library)) != version:
            yield f"made with {library} {version}, now {installed_version}"
