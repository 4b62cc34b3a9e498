"""`export`: writing a directory that predicts with a model or an ensemble, without the workspace."""

import logging
import shutil
from pathlib import Path

import numpy as np

from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.steps.embeddings import Embed
from foldwise.features.steps.text import TextStep
from foldwise.features.steps.tfidf import Tfidf
from foldwise.prediction.bundle import layout
from foldwise.prediction.bundle.changed_inputs import compute_input_digests
from foldwise.prediction.bundle.library_copy import copy_library, prepare_caches
from foldwise.prediction.bundle.pickler import BundlePickler, ColumnUsage
from foldwise.prediction.bundle.runtime import get_python_version
from foldwise.prediction.bundle.verification import TrialResult, run_trial
from foldwise.prediction.predictor import BatchPredictor
from foldwise.readers.files import get_table_stem
from foldwise.storage.atomic import write_text
from foldwise.storage.store import write_record
from foldwise.storage.temporary_files import create_temporary_directory, delete_stale_files

logger = logging.getLogger(__name__)

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
# Relative to the predictions' spread. Batches of another size reorder float32 sums.
_TOLERANCE = 1e-3


def export_bundle(builder: Builder, name: str, output_directory: Path) -> list[str]:
    """Write the bundle of the model or ensemble `name` of `builder` to `output_directory`, and return its requirements.

    The directory must be new, empty or a bundle, in which case its notebook and any added files are kept.
    """
    output_directory = output_directory.resolve()
    _check_output_directory(output_directory)
    predictor = BatchPredictor(builder, [name])
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # A killed export leaves its copy of the models behind.
    delete_stale_files(output_directory.parent.glob(".foldwise-*"))
    with create_temporary_directory(output_directory.parent) as staging_directory:
        user_paths = write_model(predictor, name, staging_directory / layout.MODEL_DIRECTORY)
        copy_library(staging_directory / layout.LIBRARY_DIRECTORY)
        trial = _verify_bundle(builder, name, staging_directory)
        _check_original_files(user_paths & trial.opened_paths, builder.competition.store.root)
        prepare_caches(staging_directory / layout.LIBRARY_DIRECTORY, trial.module_files)
        write_text(staging_directory / layout.REQUIREMENTS_FILE, "".join(f"{line}\n" for line in trial.requirements))
        unused_modules = trial.unused_modules if len(trial.predictions) else []
        write_text(staging_directory / layout.MODEL_DIRECTORY / layout.UNUSED_MODULES_FILE, "\n".join(unused_modules))
        shutil.copyfile(_TEMPLATE_DIRECTORY / layout.SCRIPT_FILE, staging_directory / layout.SCRIPT_FILE)
        if not (output_directory / layout.NOTEBOOK_FILE).exists():
            shutil.copyfile(_TEMPLATE_DIRECTORY / layout.NOTEBOOK_FILE, staging_directory / layout.NOTEBOOK_FILE)
        _replace_entries(staging_directory, output_directory)
    return trial.requirements


def _check_output_directory(directory: Path) -> None:
    is_bundle = (directory / layout.MODEL_DIRECTORY / layout.MANIFEST_FILE).is_file()
    if directory.exists() and not is_bundle and (not directory.is_dir() or any(directory.iterdir())):
        raise FoldwiseError(f"directory={directory} exists, and is neither empty nor a bundle. Choose another path.")


def write_model(predictor: BatchPredictor, name: str, model_directory: Path) -> set[Path]:
    """Write what `predictor` needs for the run `name` into the new `model_directory`, from which `Bundle` loads it.

    Returns:
        The original paths of the files that the user's code reads.
    """
    competition = predictor.competition
    usage = ColumnUsage(frozenset(predictor.load_fitted_objects()), _find_unindexed_texts(predictor))
    predictor.submission_format.drop_sample_rows()
    _detach_encoders(predictor)
    model_directory.mkdir()
    with (model_directory / layout.PREDICTOR_FILE).open("wb") as file:
        pickler = BundlePickler(file, competition, usage)
        pickler.dump(predictor)
    with (model_directory / layout.USER_CODE_FILE).open("wb") as file:
        code_pickler = BundlePickler(file, competition, usage)
        code_pickler.dump(pickler.user_code)
    for relative_path, source in (pickler.files | code_pickler.files).items():
        destination = model_directory / relative_path
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
    manifest = {
        "name": name,
        "python": get_python_version(),
        "has_bytecode": pickler.has_bytecode,
        "input_digests": compute_input_digests(competition),
        "test_name": f"{get_table_stem(Path(competition.spec.test or 'test'))}.*",
        "sample_name": f"{get_table_stem(Path(competition.spec.sample or 'sample_submission'))}.*",
    }
    write_record(model_directory / layout.MANIFEST_FILE, manifest)
    return pickler.user_paths | code_pickler.user_paths


def _detach_encoders(predictor: BatchPredictor) -> None:
    """Make each `embed` step load its pretrained model from files that the bundle gets, instead of from a hub."""
    for lineage in predictor.step_cache.lineages.values():
        if isinstance(lineage.runner.step, Embed):
            lineage.runner.step.detach_weights()


def _find_unindexed_texts(predictor: BatchPredictor) -> frozenset[str]:
    """Return the keys of the text columns that only views and text steps read, which keep no state by category code."""
    text_keys = {column.key for column in predictor.columns if column.role == "text"}
    indexed_keys = {column.key for column in predictor.columns} - text_keys
    for lineage in predictor.step_cache.lineages.values():
        step = lineage.runner.step
        for column in lineage.runner.inputs.values():
            is_read_as_text = column.role == "text" and isinstance(step, TextStep | Tfidf) and not step.runs_user_code
            (text_keys if is_read_as_text else indexed_keys).add(column.key)
    return frozenset(text_keys - indexed_keys)


def _verify_bundle(builder: Builder, name: str, bundle_directory: Path) -> TrialResult:
    competition = builder.competition
    if not competition.has_test:
        # A forecast does not predict the rows of its history.
        return run_trial(bundle_directory, [] if competition.spec.forecast else competition.files["train"][:1], None)
    trial = run_trial(bundle_directory, competition.files["test"], competition.sample_file)
    expected = builder.require_run(name).read_test_predictions()
    difference = np.abs(trial.predictions - expected).max()
    if np.isnan(difference) or difference > _TOLERANCE * expected.std() + 1e-6 * np.abs(expected).max():
        raise FoldwiseError(
            f"The bundle's test predictions differ from those of {name} by up to {difference:.3g}, so it was not "
            "written. A step or learner may be random, or may depend on the other rows of a batch."
        )
    return trial


def _check_original_files(opened_paths: set[Path], root: Path) -> None:
    """Report the user's files that a bundle opened at their original paths. One in the workspace `root` is an error."""
    if names := [str(path) for path in sorted(opened_paths) if path.is_relative_to(root)]:
        raise FoldwiseError(
            f"Your code opens {format_names(names)} by an absolute path, so the bundle would need the workspace, and "
            "was not written. Build the path from `Path(__file__).parent`."
        )
    if names := [str(path) for path in sorted(opened_paths)]:
        logger.warning(
            f"Your code reads {format_names(names)}, outside the workspace. The bundle has no copy, and works only "
            "where that path exists. To get a copy, move the file into the workspace."
        )


def _replace_entries(staging_directory: Path, output_directory: Path) -> None:
    output_directory.mkdir(exist_ok=True)
    for path in list(staging_directory.iterdir()):
        destination = output_directory / path.name
        if destination.is_dir():
            destination.rename(staging_directory / f"{path.name}.old")
        path.replace(destination)
