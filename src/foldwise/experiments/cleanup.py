"""`clean`: freeing disk space without losing a score, a prediction or a submission."""

import itertools
import shutil
from dataclasses import dataclass
from pathlib import Path

from foldwise.engine.catalog import Catalog, Row
from foldwise.errors import FoldwiseError
from foldwise.models.runs import FITS_DIRECTORY, Run
from foldwise.storage.process_registry import list_other_processes
from foldwise.storage.temporary_files import generate_temporary_name


@dataclass(frozen=True)
class CleanupPlan:
    """The directories that can be deleted from the workspace at `root`, by description."""

    root: Path
    directories: dict[str, list[Path]]

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> "CleanupPlan":
        """Find the caches, and the fitted models and unfinished runs that no definition in `catalog` uses."""
        store = catalog.competition.store
        run_keys = {run.key for name in catalog.names if (run := catalog.find_run(name))}
        # An invalid definition has no key, so its run would be mistaken for an outdated one.
        catalog.failures.raise_if_any()
        model_keys = {catalog.get_cached_model(name).key for name in catalog.model_names}
        caches = [path for path in store.get_cache_directories() if path.is_dir()]
        fits = [run.directory / FITS_DIRECTORY for run in Run.list_stored_runs(store) if run.key not in run_keys]
        unfinished = [path for path in store.root.glob("runs/*/*.partial") if path.stem not in model_keys]
        directories = {
            "parsed tables and datasets, which are rebuilt when needed": caches,
            "fitted models of outdated runs, whose predictions are kept": list(filter(Path.is_dir, fits)),
            "partial runs that are outdated": unfinished,
        }
        return cls(store.root, {description: paths for description, paths in directories.items() if paths})

    def build_summary_rows(self) -> list[Row]:
        """Return the directory count and the size for each description."""
        return [
            {"what": description, "folders": len(paths), "MB": _compute_size_megabytes(paths)}
            for description, paths in self.directories.items()
        ]

    def delete_directories(self) -> None:
        """Delete the directories, unless another process is using the workspace."""
        if pid_files := list_other_processes(self.root):
            raise FoldwiseError(f"Another command is using this workspace (see {pid_files[0]}). Nothing was removed.")
        for path in itertools.chain(*self.directories.values()):
            # Renamed first, so that no reader sees a partly deleted directory.
            shutil.rmtree(path.rename(path.with_name(f".{generate_temporary_name()}")))


def _compute_size_megabytes(directories: list[Path]) -> float:
    return round(sum(file.stat().st_size for directory in directories for file in directory.rglob("*")) / 1e6, 1)
