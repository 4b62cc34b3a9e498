"""The commands that inspect and manage runs and submissions."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

import foldwise.cli.options as options
from foldwise.cli.app import app, open_workspace
from foldwise.cli.output import print_json, print_sections, print_status, print_table
from foldwise.errors import FoldwiseError

logger = logging.getLogger(__name__)


@app.command(short_help="Test whether two runs' scores differ significantly.")
def compare(first: str, second: str) -> None:
    """Test whether two runs' scores differ significantly: overall, by fold, and by slice of the rows."""
    comparison = open_workspace().compare(first, second)
    print(comparison, end="\n\n")
    print_table(comparison.folds)
    print(
        "\nWhere they differ most:"
        if comparison.slices
        else "\nNo slice of the rows has a significantly larger difference."
    )
    print_table(comparison.slices)


@app.command(short_help="Measure the gain of each step of a recipe.")
def ablate(recipe: str, model: Annotated[str, Option(help="The model that scores the recipe.")]) -> None:
    """Remove each step of a recipe in turn, and report the change in score."""
    print_table(open_workspace().create_runner().run_ablation(recipe, model))


@app.command(short_help="List the outdated models and ensembles.")
def status(as_json: options.Json = False) -> None:
    """List the outdated models and ensembles, with the reason and the estimated run time."""
    print_rows = print_json if as_json else print_status
    print_rows(open_workspace().create_runner().get_status())


@app.command(short_help="Show a run's settings, lineage and output.")
def show(name: str) -> None:
    """Show a run's settings, lineage, timings, library versions and output, and list earlier runs as NAME@key."""
    print_sections({topic: "\n".join(lines) for topic, lines in open_workspace().show(name).items()})


@app.command(short_help="Write an HTML report on the data and the models.")
def report(output: Annotated[Path | None, Option("-o", "--output", help="Default: report.html.")] = None) -> None:
    """Write a self-contained HTML report on the data, the models and the blend."""
    path, findings = open_workspace().create_runner().write_report(output)
    for finding in findings:
        print(finding)
    logger.info(f"Report: {path}")


@app.command()
def restore(name: Annotated[str, Argument(metavar="NAME@key")]) -> None:
    """Restore the source files of an earlier run. A file that differs is first copied to a .bak file."""
    print(open_workspace().create_runner().restore_run(name))


@app.command()
def clean(yes: options.Yes = False) -> None:
    """Free disk space. Lists what will be deleted first, and keeps every score, prediction and submission."""
    plan = open_workspace().create_runner().plan_cleanup()
    rows = plan.build_summary_rows()
    print_table(rows)
    if rows and (yes or confirm("Remove these?", err=True)):
        plan.delete_directories()
        print(f"Freed {sum(row['MB'] for row in rows):,.1f} MB.")
    else:
        print("Nothing was removed.")


@app.command(short_help="List the submissions, and suggest the final two.")
def log(
    name: Annotated[str | None, Argument(help="A submission to annotate or export: NAME or NAME@hash.")] = None,
    note: Annotated[str | None, Option("-m", "--note", help="Record this note.")] = None,
    public: Annotated[float | None, Option(help="Record this public leaderboard score.")] = None,
    private: Annotated[float | None, Option(help="Record this private leaderboard score.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Copy the submission to this file.")] = None,
    refresh: Annotated[bool, Option("--refresh", help="Fetch the scores from Kaggle.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the submissions, report how well out-of-fold scores track the leaderboard, and suggest the final two."""
    if not name and any(value is not None for value in (note, public, private, output)):
        raise FoldwiseError("These options need a submission's NAME, as in: log blend --public 0.81.")
    workspace = open_workspace()
    if refresh:
        workspace.create_runner().create_submitter().refresh_scores()
    if name:
        workspace.note(name, note, public, private)
    if name and output:
        workspace.create_runner().export_submission(name, output)
    history = workspace.create_runner().load_submission_history()
    if as_json:
        print_json(history.build_table_rows())
        return
    rows = history.build_table_rows(name)
    print_table(rows)
    if not name:
        print_sections(history.build_summary() if rows else {"empty": "`blend` writes submissions."})
