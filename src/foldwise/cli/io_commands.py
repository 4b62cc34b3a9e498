"""The commands that exchange files with the outside: predictions, folds, answers and Kaggle."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

import foldwise.cli.options as options
from foldwise.cli.app import app, open_workspace
from foldwise.cli.output import print_leaderboard, print_sections
from foldwise.errors import FoldwiseError
from foldwise.utils.named_paths import parse_table_paths

logger = logging.getLogger(__name__)


@app.command(short_help="Predict a file's rows with a model or ensemble.")
def predict(
    name: str,
    file: Path,
    output: options.Output = None,
    history: Annotated[Path | None, Option(help="For a forecast, a file of newer labelled rows.")] = None,
    tables: Annotated[
        list[str] | None, Option("--table", metavar="NAME=FILE", help="New rows of a side table. Repeatable.")
    ] = None,
) -> None:
    """Predict a file's rows with a model or ensemble, as CSV in the submission's format."""
    runner = open_workspace().create_runner()
    runner.write_predictions(name, file, output or sys.stdout.buffer, history, parse_table_paths(tables or []))


@app.command(short_help="Write a directory that predicts without the workspace.")
def export(name: str, directory: Path) -> None:
    """Write a directory that predicts with a model or ensemble, offline and without the workspace."""
    requirements = open_workspace().create_runner().export_bundle(name, directory)
    print_sections({"run": f"python {directory / 'predict.py'} INPUT OUTPUT", "requires": ", ".join(requirements)})


@app.command()
def serve(
    names: Annotated[list[str], Argument(metavar="NAME...")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="The port to listen on. 0 selects a free port.")] = 8000,
) -> None:
    """Serve an interactive prediction page and a JSON endpoint."""
    open_workspace().serve(*names, host=host, port=port)


@app.command(short_help="Export each training row's fold as CSV.")
def folds(output: options.Output = None) -> None:
    """Export each training row's fold as CSV, for making predictions outside foldwise."""
    open_workspace().create_runner().write_folds(output or sys.stdout.buffer)


@app.command("import")
def import_(
    name: str,
    oof: Annotated[Path, Option(help="A file with the id, the fold and the predictions, or a .npy array.")],
    test: Annotated[Path | None, Option(help="A file with the id and the test predictions, or a .npy array.")] = None,
) -> None:
    """Import external predictions as a model."""
    with open_workspace().create_runner() as runner:
        print_leaderboard(runner.import_predictions(name, oof, test))


@app.command()
def score(submission: Path, answers: Path, metric: options.Metric = None) -> None:
    """Score a submission file against a file of answers."""
    print(f"{open_workspace().score(submission, answers, metric):.5f}")


@app.command()
def download(
    slug: Annotated[str, Argument(help="The competition's slug: the last part of its URL.")],
    output_directory: Annotated[Path, Option("-o", "--output", help="The output directory.")] = Path("data"),
) -> None:
    """Download a competition's files from Kaggle."""
    archive = open_workspace().download(slug, output_directory)
    print(archive)
    logger.info(f"Next: foldwise init {slug} --data {archive} --set kaggle={slug}")


@app.command(short_help="Upload a submission to Kaggle, and log its score.")
def submit(
    name: str,
    note: Annotated[str, Option("-m", "--note", help="The description for the log and for Kaggle.")] = "",
    competition: Annotated[str | None, Option(help="The slug. Default: `kaggle` in competition.toml.")] = None,
    again: Annotated[bool, Option("--again", help="Upload a file that was already submitted.")] = False,
    wait: Annotated[float, Option(min=0, help="The timeout in seconds for Kaggle's score.")] = 600,
    yes: options.Yes = False,
) -> None:
    """Upload a model's or ensemble's submission, or a logged NAME@hash, to Kaggle, and log its score."""
    submitter = open_workspace().create_runner().create_submitter(competition)
    entry = submitter.upload_submission(name, note, again, wait, lambda question: yes or confirm(question, err=True))
    if not entry:
        raise FoldwiseError("Nothing was submitted.")
    print_sections({"out of fold": f"{entry['score']:.5f}", "public": str(entry.get("public", "not yet known"))})
