"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Names = Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Default: all.", show_default=False)]
Metric = Annotated[str | None, Option(help="A metric such as logloss, auc, accuracy, map@3 or rmse.")]
Output = Annotated[Path | None, Option("-o", "--output", help="Write to this file instead of stdout.")]
Json = Annotated[bool, Option("--json", help="Print a JSON list.")]
Yes = Annotated[bool, Option("-y", "--yes", help="Skip the confirmation prompt.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run steps and fits on this Dask scheduler's workers.")]
TimeLimit = Annotated[float | None, Option("--time", min=0, help="The approximate time limit in seconds.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a TOML key. Repeatable.")]
