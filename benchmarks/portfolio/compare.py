"""Compare recorded runs on each table with the candidates recorded there: alone, and as an addition to their blend."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from benchmarks.portfolio.record import read_candidates
from benchmarks.portfolio.recordings import load_tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    other_names = [name for name in read_candidates() if name not in arguments.names]
    rows, ratios = [], {name: [] for name in arguments.names}
    for table in load_tables(arguments.output_directory, [*other_names, *arguments.names]):
        others = [name for name in other_names if name in table.runs]
        if not others or len(others) == len(table.runs):
            continue
        best_error, blend_error = min(table.compute_error([name]) for name in others), table.compute_error(others)
        cells = dict.fromkeys(arguments.names, "")
        for name in cells.keys() & table.runs.keys():
            error, run = table.compute_error([name]), table.runs[name]
            ratios[name].append([error / best_error, table.compute_error([*others, name]) / blend_error])
            seconds = run.fit_seconds + run.recipe_seconds
            cells[name] = f"{error:.5f} {ratios[name][-1][0]:.3f} {ratios[name][-1][1]:.4f} {seconds:.1f} s"
        rows.append([table.name, table.row_count, len(others), *cells.values()])
    means = [np.exp(np.log(values).mean(axis=0)).round(4) if values else "" for values in ratios.values()]
    print("Each cell: the error; its ratio to the best other run's; the ratio of the blend with it to that without;")
    print("and the CPU time of all folds.\n")
    print_table(["table", "rows", "other runs", *arguments.names], [*rows, ["geometric mean", "", "", *means]])


if __name__ == "__main__":
    main()
