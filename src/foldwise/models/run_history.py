"""Every stored run, current or outdated, and how an outdated one differs from the current competition."""

import re
from functools import cached_property
from typing import Any

from foldwise.competition.competition import Competition
from foldwise.config.settings import Settings, flatten_settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.models.runs import Run

SHORT_KEY_LENGTH = 8


def is_run_reference(name: str) -> bool:
    """Return whether `name` has the form NAME@key."""
    return bool(re.fullmatch(r"[^@]*@[0-9a-f]{4,}", name))


def format_run_reference(run: Run) -> str:
    """Return the NAME@key reference to `run`."""
    return f"{run.record['name']}@{run.key[:SHORT_KEY_LENGTH]}"


class RunHistory:
    """The runs in the store of `competition`."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition

    def list_runs(self, name: str) -> list[Run]:
        """Return the runs that were stored under `name`, newest first, leaving out quick runs."""
        return self._runs_by_name.get(name, [])

    def find_run(self, reference: str) -> Run:
        """Return the run for the NAME@key `reference`. Raise unless its key prefix matches exactly one."""
        name, _, key_prefix = reference.partition("@")
        matches = Run.list_stored_runs(self._competition.store, key_prefix)
        if len(matches) == 1:
            return matches[0]
        message = f"{len(matches)} runs match {reference}." if matches else f"There is no run {reference}."
        if runs := self.list_runs(name):
            message += f" The runs of {name!r} are {format_names(map(format_run_reference, runs))}."
        raise FoldwiseError(message)

    def get_compatible_run(self, reference: str) -> Run:
        """Return the run for the NAME@key `reference`. Raise unless it has the current data, folds and metric."""
        run = self.find_run(reference)
        if reason := self.describe_mismatch(run):
            raise FoldwiseError(f"{reference} cannot be compared or blended here: {reason}.")
        return run

    def describe_mismatch(self, run: Run) -> str:
        """Return why `run` is not comparable with current runs, as a clause to follow its name, or "" if it is."""
        competition, record = self._competition, run.record
        current, stored = competition.metadata, record["competition"]
        for role, files in current["files"].items():
            if [file["hash"] for file in files] != [file["hash"] for file in stored["files"].get(role, [])]:
                stored_names = format_names(file["name"] for file in stored["files"].get(role, [])) or "none"
                return f"it was made on other data: its {role} file, {stored_names}, differs from the current one"
        if record["quick"] != competition.is_quick:
            return "it is a quick screen" if record["quick"] else "it is not a quick screen"
        if record["folds"] != competition.folds_key:
            changes = describe_changes(stored["settings"], current["settings"])
            cause = "this version of foldwise reads or splits the rows differently"
            if competition.spec.validation.path and not competition.schema.has_recovered_rows:
                cause = "the fold file differs"
            return f"it was made on other folds: {changes or cause}"
        if stored["metric"] != current["metric"]:
            qualifier = "another version of " if record["metric"] == competition.metric.name else ""
            return f"it was scored by {qualifier}{record['metric']}"
        return ""

    @cached_property
    def _runs_by_name(self) -> dict[str, list[Run]]:
        runs_by_name: dict[str, list[Run]] = {}
        full_runs = [run for run in Run.list_stored_runs(self._competition.store) if not run.record["quick"]]
        for run in sorted(full_runs, key=lambda run: run.record["finished"], reverse=True):
            runs_by_name.setdefault(run.record["name"], []).append(run)
        return runs_by_name


def describe_changes(old_settings: Settings, new_settings: Settings) -> str:
    """Return the first three keys that differ between `old_settings` and `new_settings`, each with both values."""
    old, new = flatten_settings(old_settings), flatten_settings(new_settings)
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    changes = [f"{key} was {_format_value(old.get(key))}, is {_format_value(new.get(key))}" for key in keys[:3]]
    return "; ".join(changes) + (f"; and {len(keys) - 3} more" if len(keys) > 3 else "")


def _format_value(value: Any) -> str:
    return "unset" if value is None else str(value)[:40]
