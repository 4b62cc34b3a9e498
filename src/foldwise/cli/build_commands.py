"""The commands that create a workspace and build its features, models and ensembles."""

import logging
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import foldwise.cli.options as options
from foldwise.cli.app import app, global_options, open_workspace
from foldwise.cli.output import print_json, print_leaderboard, print_sections, print_table
from foldwise.errors import FoldwiseError

logger = logging.getLogger(__name__)


@app.command(short_help="Write a workspace for a competition's files.")
def init(
    directory: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[Path, Option(help="The directory or archive that contains the competition's files.")],
    metric: options.Metric = None,
    target: Annotated[list[str] | None, Option(help="The column to predict. Repeatable.")] = None,
    id_column: Annotated[str | None, Option("--id", help="The column that identifies each test row.")] = None,
    assignments: options.Assignments = None,
) -> None:
    """Read a competition's files and write a workspace for them. --set takes any key of competition.toml."""
    from foldwise.config.settings import parse_assignments

    flags = {key: value for key, value in {"metric": metric, "target": target, "id": id_column}.items() if value}
    settings = parse_assignments(assignments or []) | flags
    print_sections(open_workspace().write_starter_files(global_options.workspace_root / directory, data, settings))


@app.command(short_help="Write and run a complete solution within a time limit.")
def auto(
    time_limit: Annotated[float, Option("--time", min=1, help="The time limit in seconds.")] = 60,
    pretrained: Annotated[
        bool | None,
        Option(
            help="Use the pretrained models whose extras are installed. Default: yes, unless FOLDWISE_PRETRAINED=0."
        ),
    ] = None,
    cluster: options.Cluster = None,
) -> None:
    """Write and run a complete solution, ending in submissions/auto.csv. A second call resumes the first."""
    start_time = time.time()
    summary, is_interrupted = open_workspace(cluster).create_runner().run_auto(time_limit, start_time, pretrained)
    print_sections(summary)
    if is_interrupted:
        raise KeyboardInterrupt


@app.command()
def features(names: options.Names = None, cluster: options.Cluster = None) -> None:
    """Build the recipes' datasets."""
    with open_workspace(cluster).create_runner() as runner:
        print_table(runner.build_features(names or []))


@app.command()
def model(
    names: options.Names = None,
    assignments: options.Assignments = None,
    variant_name: Annotated[str | None, Option("--as", metavar="NAME", help="The variant's name.")] = None,
    quick: Annotated[bool, Option("--quick", help="Screen on one fold and at most 200,000 rows.")] = False,
    cluster: options.Cluster = None,
) -> None:
    """Cross-validate the models. With --set and --as, write a variant of one model, run it, and compare the two."""
    from foldwise.config.settings import parse_assignments

    with open_workspace(cluster).create_runner(quick) as runner:
        if not (assignments or variant_name):
            print_leaderboard(runner.run_models(names or []), quick)
        elif variant_name and names and len(names) == 1:
            print_leaderboard(runner.run_variant(names[0], parse_assignments(assignments or []), variant_name), quick)
            print(runner.compare_runs(names[0], variant_name, include_slices=False))
        else:
            raise FoldwiseError("A variant needs one base model and a name: model NAME --set KEY=VALUE --as NEW.")


@app.command(short_help="Run the ensembles and write their submissions.")
def blend(names: options.Names = None, cluster: options.Cluster = None) -> None:
    """Run the ensembles and write submissions/NAME.csv. NAME may also be a model."""
    with open_workspace(cluster).create_runner() as runner:
        print_leaderboard(runner.run_ensembles(names or []))


@app.command()
def board(
    as_json: options.Json = False,
    metrics: Annotated[list[str] | None, Option("--metric", help="Add a column for this metric. Repeatable.")] = None,
    classes: Annotated[bool, Option("--classes", help="Show precision and recall for each class.")] = False,
    quick: Annotated[bool, Option("--quick", help="Show only the quick screens.")] = False,
) -> None:
    """Show the leaderboard of models and ensembles, best first."""
    with open_workspace().create_runner() as runner:
        if classes:
            print_rows = print_json if as_json else print_table
            print_rows(runner.build_per_class_leaderboard())
        elif as_json:
            print_json(runner.build_leaderboard(metrics or [], quick))
        else:
            if not quick:
                print_leaderboard(runner.build_leaderboard(metrics or []))
            print_leaderboard(runner.build_leaderboard(is_quick=True), is_quick=True)


@app.command(short_help="Tune a model's hyperparameters with Optuna.")
def tune(
    name: str,
    trials: Annotated[int | None, Option(min=1, help="Total trials, including earlier ones. Default: 50.")] = None,
    time_limit: options.TimeLimit = None,
    keep: Annotated[int, Option(min=1, help="The number of best trials to write as models.")] = 1,
    cluster: options.Cluster = None,
) -> None:
    """Tune a model's hyperparameters with Optuna, and write the best trial as models/NAME_tuned.toml."""
    with open_workspace(cluster).create_runner() as runner:
        print_leaderboard(runner.tune_model(name, trials, time_limit, keep))


@app.command(short_help="Search for feature crosses that improve the ensemble.")
def search(
    recipe: str,
    model: Annotated[str, Option(help="The model that scores each set of crosses.")],
    trials: Annotated[int | None, Option(min=1, help="Total sets to sample. Default: every cross once.")] = None,
    time_limit: options.TimeLimit = None,
    crosses: Annotated[int, Option(min=1, help="The number of crosses in a set.")] = 8,
    order: Annotated[int, Option(min=2, help="The number of columns in a cross.")] = 2,
    columns: Annotated[list[str] | None, Option("--column", help="Cross only these columns. Repeatable.")] = None,
    seed: int = 0,
    cluster: options.Cluster = None,
) -> None:
    """Try random sets of feature crosses, and write those that improve the ensemble as recipes and models."""
    sampling = {"columns": columns or ["category"], "crosses": crosses, "order": order, "seed": seed}
    print_table(open_workspace(cluster).create_runner().search_crosses(recipe, model, trials, time_limit, **sampling))


@app.command(short_help="Plot a model's learning or validation curve.")
def curve(
    name: str,
    setting: Annotated[str, Option(help="A key of the model's file, such as params.k.")] = "train_share",
    values: Annotated[str | None, Option(help="Values such as 5,10,20. Default: fractions from 0.1 to 1.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .svg or .pdf file. Default: a file in curves/.")] = None,
) -> None:
    """Print and plot a model's learning curve, or its validation curve for one setting."""
    from foldwise.config.settings import parse_toml_list

    runner = open_workspace().create_runner()
    result = runner.compute_curve(name, setting, parse_toml_list(values or ""))
    rows = result.score_records
    print_table([{setting: str(row[setting]), runner.metric_name: row["score"], "std": row["std"]} for row in rows])
    logger.info(f"Plot: {result.save_plot(plot)}")


@app.command()
def simulate(
    directory: Annotated[Path, Argument(metavar="DIR")],
    rows: Annotated[int, Option(help="The number of training rows. The test file has a tenth as many.")] = 200_000,
    seed: Annotated[int, Option(min=0)] = 0,
    pairs: Annotated[int, Option(help="The number of column pairs that interact.")] = 3,
) -> None:
    """Write a simulated click log in Avazu's format."""
    open_workspace().simulate(directory, rows, seed, pairs)
    print(f"Wrote a simulated click log of {rows:,} training rows to {directory}.")
