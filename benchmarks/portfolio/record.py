"""Record each candidate on each table. A recorded run is not repeated, so the command resumes."""

import argparse
import math
import tomllib
from pathlib import Path

from benchmarks.portfolio.recorder import Recorder, list_sources
from foldwise.auto.portfolio_entry import PortfolioEntry
from foldwise.errors import FoldwiseError

CANDIDATES_PATH = Path(__file__).with_name("candidates.toml")


def read_candidates(path: Path = CANDIDATES_PATH) -> dict[str, PortfolioEntry]:
    """Return the entries in the file `path` by name. Each is a table with the fields of `PortfolioEntry`."""
    return {name: PortfolioEntry(name, **fields) for name, fields in tomllib.loads(path.read_text()).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--candidates", type=Path, default=CANDIDATES_PATH, help="a TOML file of candidates")
    parser.add_argument("--names", nargs="+", help="the candidates to record; by default all")
    parser.add_argument("--tables", nargs="+", help="the tables to record them on; by default all")
    parser.add_argument("--max-seconds", type=float, default=math.inf, help="skip a run with a longer estimate")
    arguments = parser.parse_args()
    candidates = read_candidates(arguments.candidates)
    for table_name in arguments.tables or list_sources():
        recorder = Recorder(arguments.output_directory, table_name)
        for name in arguments.names or candidates:
            try:
                run = recorder.record_entry(candidates[name], arguments.max_seconds)
            except FoldwiseError as error:
                print(table_name, name, "failed:", error, flush=True)
            else:
                print(table_name, name, f"{run.fit_seconds:.1f} s" if run else "skipped", flush=True)


if __name__ == "__main__":
    main()
