"""`restore`: rewriting the source files that defined an earlier run."""

from pathlib import Path

from foldwise.config.toml_files import read_text
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.models.runs import Run
from foldwise.storage.atomic import write_bytes, write_text
from foldwise.storage.keys import compute_key


def restore_run(catalog: Catalog, reference: str) -> list[str]:
    """Write the source files of the run `reference` and of its members into the workspace of `catalog`.

    A file that differs is backed up first. Returns a message for each file written.
    """
    messages = []
    for relative_path, text in _collect_source_files(catalog, catalog.history.find_run(reference)).items():
        path = catalog.root / relative_path
        if not path.exists():
            messages.append(f"Wrote {relative_path}.")
        elif (current_text := read_text(path)) != text:
            backup_path = path.with_name(f"{path.name}.{compute_key(current_text)[:8]}.bak")
            write_bytes(backup_path, path.read_bytes())
            messages.append(f"Wrote {relative_path}. Its previous content is in {backup_path.name}.")
        else:
            continue
        write_text(path, text)
    return messages or ["Its files are in place already."]


def _collect_source_files(catalog: Catalog, run: Run) -> dict[str, str]:
    """Return the text of each source file of `run` and of its members, by relative path."""
    root, files = catalog.root, run.read_sources()
    for path in files:
        if not (root / path).resolve().is_relative_to(root) or Path(path).suffix not in (".toml", ".py"):
            raise FoldwiseError(f"The run's source {path!r} is not a .toml or .py file inside the workspace.")
    for name, key in run.record.get("members", {}).items():
        if "@" in name or not (member := Run.find_by_key(catalog.competition.store, key)):
            continue
        # A member may have been renamed between its run and the ensemble's.
        directory = "ensembles" if "members" in member.record else "models"
        original_path = f"{directory}/{member.record['name']}.toml"
        for path, text in _collect_source_files(catalog, member).items():
            files.setdefault(f"{directory}/{name}.toml" if path == original_path else path, text)
    return files
