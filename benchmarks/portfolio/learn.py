"""Select the portfolio from recorded runs and write it. Print a leave-one-table-out check and an ablation."""

import argparse
from dataclasses import asdict
from importlib import resources
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from benchmarks.portfolio.record import read_candidates
from benchmarks.portfolio.recordings import RecordedTable, load_tables
from benchmarks.portfolio.selection import select_portfolio
from benchmarks.portfolio.simulation import Policy, simulate_auto
from foldwise.auto.learned_portfolio import PORTFOLIO_FILE_NAME, REGIME_ROW_COUNTS, select_regime
from foldwise.auto.portfolio_entry import PortfolioEntry
from foldwise.config.toml_files import format_toml

_HEADER = "# Written by `python -m benchmarks.portfolio.learn`, from runs on {} tables. Do not edit.\n"
# The additions whose worth the ablation measures, and the prefixes of their candidates' names.
_ADDITIONS = {
    "gaussian_process": ("gaussian_process",),
    "realmlp": ("realmlp",),
    "mass features": ("mass", "formulas", "encodings"),
}
_ADDITION_PREFIXES = tuple(prefix for prefixes in _ADDITIONS.values() for prefix in prefixes)
# `mlp` is recorded for the hand-set portfolio only. It adds nothing beside `realmlp`, and is slow to compile.
_EXCLUDED_PREFIX = "mlp"
_HAND_SET_POLICY = Policy(is_learned=False, races_models=False)


def list_selectable_names(candidates: dict[str, PortfolioEntry]) -> list[str]:
    """Return the names of those of `candidates` that the portfolio may have."""
    return [name for name in candidates if not name.startswith(_EXCLUDED_PREFIX)]


def write_portfolio(path: Path, tables: list[RecordedTable], candidates: dict[str, PortfolioEntry]) -> None:
    """Write to `path` the selection from `candidates` for each regime, on `tables`."""
    regimes = [select_regime(count, flag) for count in REGIME_ROW_COUNTS.values() for flag in (False, True)]
    gains = {regime: select_portfolio(tables, regime, list_selectable_names(candidates)) for regime in regimes}
    models = {
        name: {key: value for key, value in asdict(entry).items() if value and key != "name"}
        for name, entry in candidates.items()
        if any(name in regime_gains for regime_gains in gains.values())
    }
    text = format_toml({"candidates": sorted(candidates), "gains": gains, "models": models})
    path.write_text(_HEADER.format(len(tables)) + text)
    print(f"Wrote {path}. No regime uses: {', '.join(name for name in candidates if name not in models)}.\n")


def compute_held_out_errors(tables: list[RecordedTable], names: list[str], *policies: Policy) -> np.ndarray:
    """Return the error on each of `tables`, under each of `policies`, of the selection from `names` on the others."""
    errors = []
    for table in tables:
        others = [other for other in tables if other is not table]
        gains = select_portfolio(others, select_regime(table.row_count, table.is_regression), names)
        errors.append([table.compute_error(simulate_auto(table, gains, policy)) for policy in policies])
    return np.transpose(errors)


def print_check(tables: list[RecordedTable], names: list[str]) -> None:
    """Print the simulated errors on `tables` of the hand-set portfolio, and of selections from `names`."""
    policies = Policy(), Policy(adapts_order=False), Policy(races_models=False)
    learned_errors, static_errors, unraced_errors = compute_held_out_errors(tables, names, *policies)
    hand_set_errors = []
    for table in tables:
        gains = {name: gain for name, gain in table.standard_gains.items() if not name.startswith(_ADDITION_PREFIXES)}
        hand_set_errors.append(table.compute_error(simulate_auto(table, gains, _HAND_SET_POLICY)))
    rows = [
        [table.name, table.row_count, f"{before:.5f}", f"{after:.5f}", f"{after / before - 1:+.2%}"]
        for table, before, after in zip(tables, hand_set_errors, learned_errors, strict=True)
    ]
    print_table(["table", "rows", "hand-set", "learned on the other tables", "change"], rows)

    ablations = {"the hand-set portfolio": np.array(hand_set_errors)}
    for label, prefixes in ({"any addition": _ADDITION_PREFIXES} | _ADDITIONS).items():
        kept_names = [name for name in names if not name.startswith(prefixes)]
        ablations[f"without {label}"] = compute_held_out_errors(tables, kept_names, Policy())[0]
    ablations |= {"without adapting the order": static_errors, "without racing": unraced_errors}
    rows = [[label, *_summarize_ratios(errors / learned_errors)] for label, errors in ablations.items()]
    print_table(["against the learned portfolio", "mean error", "median", "largest", "tables worse", "better"], rows)


def _summarize_ratios(ratios: np.ndarray) -> list[object]:
    changes = np.exp(np.log(ratios).mean()) - 1, np.median(ratios) - 1, ratios.max() - 1
    return [*(f"{change:+.2%}" for change in changes), np.sum(ratios > 1 + 1e-6), np.sum(ratios < 1 - 1e-6)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="the directory that `record` wrote")
    parser.add_argument("--no-check", action="store_true", help="only write the file")
    arguments, candidates = parser.parse_args(), read_candidates()
    tables = load_tables(arguments.output_directory, list(candidates))
    write_portfolio(Path(str(resources.files("foldwise.auto") / PORTFOLIO_FILE_NAME)), tables, candidates)
    if not arguments.no_check:
        print_check(tables, list_selectable_names(candidates))


if __name__ == "__main__":
    main()
