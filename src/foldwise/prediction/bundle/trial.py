"""The subprocess that `verification.run_trial` starts. Its argument is the request, as JSON."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from foldwise.prediction.bundle.import_guard import ImportGuard
from foldwise.prediction.bundle.module_filter import hide_modules


def _run_request(request: dict[str, Any]) -> None:
    bundle_directory, output_directory = Path(request["bundle_directory"]), Path(request["output_directory"])
    guard = ImportGuard(bundle_directory, request["required_names"])
    opened_paths = _record_opened_paths()
    try:
        with hide_modules(guard.is_hidden):
            _predict_inputs(request, bundle_directory, output_directory)
    finally:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("foldwise.")]
        report = {
            "required_names": sorted(guard.required_names),
            "hidden_modules": guard.list_hidden_modules(),
            "module_files": [module.__file__ for module in modules],
            "opened_paths": sorted(opened_paths),
        }
        (output_directory / "report.json").write_text(json.dumps(report), "utf-8")


def _record_opened_paths() -> set[str]:
    """Return a set to which the absolute path of each file that Python opens from now on is added."""
    paths: set[str] = set()

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and isinstance(arguments[0], str | bytes | os.PathLike):
            paths.add(os.path.realpath(os.fsdecode(arguments[0])))

    sys.addaudithook(handle_audit_event)
    return paths


def _predict_inputs(request: dict[str, Any], bundle_directory: Path, output_directory: Path) -> None:
    import numpy as np

    import foldwise.prediction.bundle.script  # noqa: F401 (its imports are requirements too)
    from foldwise.prediction.bundle.runtime import Bundle
    from foldwise.utils.system_resources import get_cpu_count

    # Only a large batch needs this, and a code competition's public test file has a few rows.
    get_cpu_count()
    bundle = Bundle(bundle_directory)
    bundle.competition.files = {"test": list(map(Path, request["input_paths"]))}
    bundle.competition.sample_file = request["sample_path"] and Path(request["sample_path"])
    predictions = bundle.predict_test_rows() if request["input_paths"] else np.empty(0)
    if request["sample_path"]:
        bundle.build_submission(predictions)
    np.save(output_directory / "predictions.npy", predictions)


if __name__ == "__main__":
    _run_request(json.loads(sys.argv[1]))
