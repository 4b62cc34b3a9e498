"""Vowpal Wabbit, run as a subprocess. Its input files contain only hashed indices, so no user text needs escaping."""

import importlib.util
import shlex
import string
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np
from pydantic import Field, field_validator

from foldwise.errors import FoldwiseError
from foldwise.execution.executor import DeadlineExceededError
from foldwise.features.views import Hashed
from foldwise.features.views.hashed import HashedChunk
from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.online import OnlineLearner, iterate_training_chunks
from foldwise.storage.temporary_files import create_temporary_directory
from foldwise.utils.activations import compute_sigmoid
from foldwise.utils.lazy_imports import pl

# VW holds the GIL, so no thread can detect the parent's exit. prctl(PR_SET_PDEATHSIG, SIGKILL) has Linux do it.
_LAUNCHER_SCRIPT = """
import ctypes, runpy, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 9)
runpy.run_module("vowpalwabbit", run_name="__main__")
"""
# By what sets them: the options that `args` must not contain.
_RESERVED_OPTIONS = {
    "params.passes": "--passes",
    "params.bits": "-b --bit_precision",
    "params.loss": "--loss_function --link --binary",
    "foldwise": "-d --data -f --final_regressor -p --predictions -c --cache --cache_file --daemon",
}


@dataclass(frozen=True)
class _VowpalWabbitPredictor:
    model_bytes: bytes
    returns_decision_scores: bool

    def predict(self, x: Hashed) -> np.ndarray:
        # Only the subprocess imports it. The lookup also shows `export` that a bundle requires it.
        if not importlib.util.find_spec("vowpalwabbit"):
            raise ModuleNotFoundError("No module named 'vowpalwabbit'", name="vowpalwabbit")
        with create_temporary_directory() as directory:
            (directory / "model").write_bytes(self.model_bytes)
            with (directory / "rows").open("wb") as file:
                for _, chunk in x.chunks():
                    _write_rows(file, chunk, [])
            _run_vowpal_wabbit(directory, ["--testonly", "-i", "model", "-d", "rows", "-p", "scores"], None)
            scores = np.loadtxt(directory / "scores", ndmin=1)
        return scores if self.returns_decision_scores else compute_sigmoid(scores)


class VowpalWabbit(OnlineLearner):
    """Vowpal Wabbit. The recipe's columns are the namespaces `a`, `b`, `c` and so on. Sparse blocks are `_`."""

    bits: int = Field(24, ge=4, le=30)
    """The size of the hash table is 2^bits. VW offsets each column by a hash of its namespace, so values of different
    columns can share a weight at any size. More bits make that rarer."""
    loss: Literal["logistic", "hinge"] = "logistic"
    """`hinge` trains a linear SVM, whose decision scores are calibrated."""
    args: str = ""
    """Additional command-line options for VW, such as "--ftrl" or "--nn 30"."""

    libraries = ("vowpalwabbit",)
    search_space = {"params.args": [f"--learning_rate {rate}" for rate in (0.02, 0.05, 0.1, 0.2, 0.5, 1)]}

    @field_validator("args")
    @classmethod
    def _reject_reserved_options(cls, args: str) -> str:
        options = {argument.partition("=")[0] for argument in shlex.split(args)}
        # A short option may be joined to its value, as in -b18.
        options |= {option[:2] for option in options}
        for owner, reserved_options in _RESERVED_OPTIONS.items():
            if conflicts := options.intersection(reserved_options.split()):
                raise ValueError(f"{min(conflicts)} is set by {owner}.")
        return args

    @property
    def gives_margins(self) -> bool:
        return self.loss == "hinge"

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        arguments = ["-d", "rows", "-f", "model", "--predict_only_model", "-b", str(self.bits)]
        # Under the hinge loss, VW would otherwise clip its scores to the range of the labels.
        arguments += ["--loss_function", self.loss, "--min_prediction=-50", "--max_prediction=50"]
        if self.passes > 1:
            arguments += ["--passes", str(self.passes), "--cache", "--holdout_off"]
        arguments += shlex.split(self.args)
        if not any(argument.startswith("--random_seed") for argument in arguments):
            arguments += ["--random_seed", str(fit_context.seed + 1)]
        with create_temporary_directory() as directory:
            with (directory / "rows").open("wb") as file:
                for chunk, labels, weights in iterate_training_chunks(train, fit_context, 1):
                    signs = (2 * labels - 1).astype(np.int8)
                    _write_rows(file, chunk, [signs] if train.weights is None else [signs, weights])
            _run_vowpal_wabbit(directory, arguments, fit_context.deadline)
            return _VowpalWabbitPredictor((directory / "model").read_bytes(), self.gives_margins)


def _write_rows(file: IO[bytes], chunk: HashedChunk, label_columns: list[np.ndarray]) -> None:
    """Append `chunk` to `file` in VW's text format. `label_columns` holds any labels, then any sample weights."""
    columns, row_count = [pl.Series(values) for values in label_columns], chunk.slots.shape[1]
    for field_index, slots in enumerate(chunk.slots):
        namespace = string.ascii_letters[field_index % 52] + (str(field_index) if field_index >= 52 else "")
        columns += [pl.repeat(f"|{namespace}", row_count, eager=True), pl.Series(slots)]
    if len(chunk.tail_slots):
        tokens = pl.Series(chunk.tail_slots).cast(pl.String) + ":" + pl.Series(chunk.tail_values).cast(pl.String)
        tokens_by_row = np.split(tokens.to_numpy(), chunk.tail_starts[1:-1])
        columns.append(pl.Series([" ".join(["|_", *row_tokens]) for row_tokens in tokens_by_row]))
    columns = columns or [pl.Series(["|_"] * row_count)]
    table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    file.write(table.write_csv(separator=" ", include_header=False, quote_style="never").encode())


def _run_vowpal_wabbit(directory: Path, arguments: list[str], deadline: float | None) -> None:
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, "--quiet", *arguments]
    timeout = deadline and deadline - time.time()
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise DeadlineExceededError("the time ran out.") from None
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2].removeprefix("RuntimeError: ")
        raise FoldwiseError(f"Vowpal Wabbit stopped: {last_line or f'exit status {process.returncode}'}")
