"""Installing in clean environments outside the checkout, and over the packages of Colab's image.

The git URL installs the last commit. `PYTHONS` names the interpreters of the clean environments, and `COLAB_PYTHON`
that of Colab's versions. `AUTO_TIME` is the time limit of `auto`.
"""

import json
import os
import sys
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.measure import REPOSITORY, measure_duration, print_table, run_command

PYTHONS = os.environ.get("PYTHONS", sys.executable).split()
COLAB_PYTHON = os.environ.get("COLAB_PYTHON", "python3.13")
AUTO_TIME = int(os.environ.get("AUTO_TIME", 30))

# These take gigabytes, and no package that is installed here would upgrade them.
_OMITTED_COLAB_PACKAGES = ("accelerate", "sentence-transformers", "torch", "transformers")
_LISTED_PACKAGE_COUNT = 12


def run_benchmark(work_directory: Path) -> None:
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", work_directory, REPOSITORY)
    wheel, data_directory = next(work_directory.glob("*.whl")), work_directory / "data"
    run_command(sys.executable, "-m", "foldwise", "simulate", data_directory, "--rows", 20_000)
    sources = {"a wheel": [wheel], "a git URL, with `--no-compile`": ["--no-compile", f"git+{REPOSITORY.as_uri()}"]}
    os.chdir(work_directory)
    rows = []
    for python in PYTHONS:
        for name, pip_arguments in sources.items():
            directory, version = work_directory / str(len(rows)), run_command(python, "--version").strip()
            rows.append([version, name, *_install_and_run(directory, python, pip_arguments, data_directory)])
    print_table(["Python", "from", "installing", "size", f"the first `auto --time {AUTO_TIME}`", "test log loss"], rows)
    sizes = sorted(_measure_package_sizes(work_directory / "0/venv").items(), key=lambda item: -item[1])
    sizes[_LISTED_PACKAGE_COUNT:] = [("the rest", sum(size for _, size in sizes[_LISTED_PACKAGE_COUNT:]))]
    print_table(["package", "MB"], [[name, f"{size:.0f}"] for name, size in sizes])
    _install_over_colab(work_directory / "colab", wheel, data_directory)
    os.chdir(REPOSITORY)


def _install_and_run(directory: Path, python: str, pip_arguments: list[object], data_directory: Path) -> list[str]:
    venv, workspace = directory / "venv", directory / "workspace"
    run_command(python, "-m", "venv", venv)
    install_duration = measure_duration(partial(run_command, venv / "bin/pip", "install", *pip_arguments))
    size = sum(_measure_package_sizes(venv).values())
    run_foldwise = partial(run_command, venv / "bin/foldwise", PYTHONPATH="")
    run_foldwise("init", workspace, "--data", data_directory, "--metric", "logloss")
    auto_duration = measure_duration(partial(run_foldwise, "-C", workspace, "auto", "--time", AUTO_TIME))
    run_foldwise("-C", workspace, "report")
    score = run_foldwise("-C", workspace, "score", workspace / "submissions/auto.csv", data_directory / "answers.csv")
    return [f"{install_duration:.0f} s", f"{size:,.0f} MB", f"{auto_duration:.1f} s", score.strip()]


def _install_over_colab(directory: Path, wheel: Path, data_directory: Path) -> None:
    """Install Colab's versions, run the Kaggle notebook offline, add the extras, and print what pip changed."""
    venv, input_directory = directory / "venv", directory / "input"
    run_command(COLAB_PYTHON, "-m", "venv", venv)
    run_pip = partial(run_command, venv / "bin/pip", PIP_COMPILE="false")
    pins = (REPOSITORY / "benchmarks/colab_constraints.txt").read_text("utf-8").splitlines()
    run_pip("install", "--no-deps", *(pin for pin in pins if not pin.startswith(("#", *_OMITTED_COLAB_PACKAGES))))
    colab_versions = _read_versions(venv)
    run_pip("wheel", "--wheel-dir", input_directory / "wheels", wheel)
    (input_directory / "clicks").symlink_to(data_directory)

    cells = json.loads((REPOSITORY / "docs/kaggle.ipynb").read_text("utf-8"))["cells"]
    settings, *sources = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    script = "\n".join([settings, f"METRIC, TIME_LIMIT = 'logloss', {AUTO_TIME}", *sources])
    os.chdir(directory)
    environment = {"PYTHONPATH": "", "PIP_COMPILE": "false", "KAGGLE_INPUT_DIRECTORY": str(input_directory)}
    run_command(venv / "bin/python", "-c", script, **environment)
    score_arguments = ["score", "submission.csv", data_directory / "answers.csv", "--metric", "logloss"]
    score = run_command(venv / "bin/foldwise", *score_arguments, PYTHONPATH="").strip()

    run_pip("install", f"{wheel}[cluster,kaggle,serve,xgboost]")
    versions = _read_versions(venv)
    changed_names = [name for name, version in colab_versions.items() if versions.get(name) != version]
    added_sizes = [size for name, size in _measure_package_sizes(venv).items() if name not in colab_versions]
    added = f"{len(added_sizes)} packages, {sum(added_sizes):.0f} MB"
    row = [len(colab_versions), ", ".join(changed_names) or "none", added, score]
    print_table(["Colab's packages", "upgraded", "added", "the notebook's test log loss"], [row])


def _find_distributions(venv: Path) -> list[metadata.Distribution]:
    return list(metadata.distributions(path=list(map(str, venv.glob("lib/*/site-packages")))))


def _read_versions(venv: Path) -> dict[str, str]:
    return {distribution.name: distribution.version for distribution in _find_distributions(venv)}


def _measure_package_sizes(venv: Path) -> dict[str, float]:
    """Return the megabytes of the files that pip installed for each distribution in `venv`."""
    return {
        distribution.name: sum(Path(file.locate()).stat().st_size for file in distribution.files) / 1e6
        for distribution in _find_distributions(venv)
    }
