"""Running a new bundle in a subprocess, to check its predictions and to find its requirements."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.prediction.bundle import layout
from foldwise.storage.temporary_files import create_temporary_directory

# Every bundle reads files with these. charset-normalizer is imported only for a file that is not ASCII.
_READER_REQUIREMENTS = ("charset-normalizer", "numpy", "polars", "pyarrow")
_MAX_ATTEMPTS = 6


@dataclass(frozen=True)
class TrialResult:
    """The outcome of a bundle's trial.

    Attributes:
        predictions: The probabilities or values for the trial's rows.
        requirements: A pinned requirement for each distribution that the bundle imports.
        module_files: The files of the bundle's copy of foldwise that were imported.
        unused_modules: The optional modules that libraries tried to import, and did not need.
        opened_paths: The files that Python opened, other than the inputs.
    """

    predictions: np.ndarray
    requirements: list[str]
    module_files: set[Path]
    unused_modules: list[str]
    opened_paths: set[Path]


def run_trial(bundle_directory: Path, input_paths: list[Path], sample_path: Path | None) -> TrialResult:
    """Predict `input_paths` with the bundle in `bundle_directory`, and fill the sample at `sample_path`, if any."""
    required_names = set(_READER_REQUIREMENTS)
    # An empty entry would add the working directory, which the script does not import from.
    search_paths = filter(None, [str(bundle_directory / layout.LIBRARY_DIRECTORY), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_paths)}
    with create_temporary_directory() as output_directory:
        for _ in range(_MAX_ATTEMPTS):
            request = {
                "bundle_directory": str(bundle_directory),
                "output_directory": str(output_directory),
                "input_paths": [str(path.resolve()) for path in input_paths],
                "sample_path": sample_path and str(sample_path.resolve()),
                "required_names": sorted(required_names),
            }
            command = [sys.executable, "-P", "-m", "foldwise.prediction.bundle.trial", json.dumps(request)]
            working_directory = bundle_directory / layout.MODEL_DIRECTORY
            process = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
            report_path = output_directory / "report.json"
            report = json.loads(report_path.read_bytes()) if report_path.exists() else {}
            if not process.returncode:
                requirements = sorted(map(_pin_requirement, report["required_names"]), key=str.casefold)
                module_files = set(map(Path, report["module_files"]))
                predictions = np.load(output_directory / "predictions.npy")
                unused_modules, opened_paths = sorted(report["hidden_modules"]), set(map(Path, report["opened_paths"]))
                opened_paths -= {path.resolve() for path in [*input_paths, sample_path] if path}
                return TrialResult(predictions, requirements, module_files, unused_modules, opened_paths)
            # A library needs one of its optional dependencies, as polars needs pandas for `to_pandas`, or it looked
            # for one before the bundle imported it.
            missing_name = _find_missing_distribution(report.get("hidden_modules", {}), process.stderr)
            new_names = set(filter(None, [missing_name, *report.get("required_names", [])])) - required_names
            if not new_names:
                break
            required_names |= new_names
    cause = process.stderr.strip().splitlines()[-1:] or [f"exit status {process.returncode}"]
    message = f"The bundle failed to predict without its workspace, and was not written: {cause[0]}"
    raise FoldwiseError(message) from RuntimeError(process.stderr)


def _find_missing_distribution(hidden_modules: dict[str, str], traceback_text: str) -> str | None:
    """Return the last hidden distribution that an error message in `traceback_text` names."""
    messages = " ".join(line for line in traceback_text.splitlines() if not line.startswith(" ")).casefold()
    for module_name, name in reversed(hidden_modules.items()):
        if module_name.casefold() in messages or name.casefold() in messages:
            return name
    return None


def _pin_requirement(name: str) -> str:
    # A local version, such as "+cpu", is not on a package index.
    return f"{name}=={metadata.version(name).partition('+')[0]}"
