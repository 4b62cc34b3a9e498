"""The Data and Columns sections: the target, each column's relation to it, and duplicates."""

import itertools
from collections.abc import Iterator

import numpy as np

from foldwise.competition.duplicates import hash_rows
from foldwise.config import Settings
from foldwise.errors import format_names
from foldwise.features.numeric_limits import select_finite_values
from foldwise.features.slices import compute_labeled_groups
from foldwise.features.steps.feature_selection import DropConstant, DropDuplicate
from foldwise.features.steps.numbers import Standardizer
from foldwise.report.elements import COLORS, Chart, Finding, ReportElement, Table, format_label
from foldwise.report.plots import add_heatmap, add_histogram, compute_correlations, plot_ranked_bars
from foldwise.report.sample import DataSample
from foldwise.scaffold.leak_detection import describe_target_leaks
from foldwise.storage.columns import CODED_ROLES, Frame

_MAX_PLOTTED_COLUMNS = 18
_MAX_CORRELATION_COLUMNS = 30
_MAX_LISTED_COLUMNS = 1_000
_MAX_DUPLICATE_CHECK_CELLS = 100_000_000
_SECONDARY_AXIS = {"overlaying": "y", "side": "right", "automargin": True, "showgrid": False, "zeroline": False}


def build_data_section(sample: DataSample) -> Iterator[ReportElement]:
    """Yield the target's distribution, the data checks and a summary of the columns of `sample`."""
    yield _plot_target_distribution(sample)
    if ratios := sample.explained_variance_ratios:
        caption = "Measured on held-out rows."
        yield plot_ranked_bars("What each column explains alone", ratios, "fraction of target variance", caption)
    yield from _check_duplicates(sample)
    if leak_warning := describe_target_leaks(sample.competition):
        yield Finding(9, f"Possible target leakage in {leak_warning}")
    names, caption = list(sample.train.columns), f"Computed on {len(sample.train):,} training rows."
    if len(names) > _MAX_LISTED_COLUMNS:
        caption += f" These are the {_MAX_LISTED_COLUMNS:,} of {len(names):,} columns that explain most."
        names = sorted(names, key=lambda name: -ratios.get(name, 1))[:_MAX_LISTED_COLUMNS]
    yield Table("Columns", [_summarize_column(sample, name) for name in names], caption)
    yield from _plot_feature_correlations(sample)


def build_columns_section(sample: DataSample) -> Iterator[ReportElement]:
    """Yield a histogram with the target's mean for each of the most predictive columns of `sample`."""
    train = sample.train
    names = [name for name in sample.explained_variance_ratios if train.columns[name].role != "time"]
    for name in names[:_MAX_PLOTTED_COLUMNS]:
        codes, labels = compute_labeled_groups(train, name, max_levels=10, bin_count=10)
        if train.columns[name].role == "number" and len(labels) > 6:
            yield _plot_binned_target_means(sample, name, train.values(name))
        else:
            chart = _plot_target_means(sample, name, [codes == code for code in labels])
            chart.set_x_categories(labels.values())
            yield chart
    for name in train.names("text")[:3]:
        lengths = train.series(name).str.len_chars().fill_null(0).to_numpy()
        yield _plot_binned_target_means(sample, f"{name}: length in characters", lengths.astype(float))


def _plot_target_distribution(sample: DataSample) -> Chart:
    target = sample.competition.target
    y_true = target.values[target.labeled_mask]
    title = f"Target: {target.names[0]}"
    if not target.classes:
        values = y_true[:: 1 + len(y_true) // 200_000, 0]
        caption = f"Mean {values.mean():.5g}, range {values.min():.5g} to {values.max():.5g}."
        chart = Chart(title, target.names[0], "fraction of rows", caption)
        add_histogram(chart, values, normalize=True)
        return chart
    if len(target.names) > 1:
        means = dict(zip(target.names, y_true.mean(0), strict=True))
        return plot_ranked_bars("Targets", means, sample.target_axis_title)
    counts = np.bincount(y_true[:, 0], minlength=len(target.classes))
    if len(counts) > 20:
        return plot_ranked_bars(title, dict(zip(target.classes, counts, strict=True)), "rows")
    chart = Chart(title, y_title="rows")
    chart.add_trace("bar", y=counts, text=[f"{fraction:.1%}" for fraction in counts / counts.sum()])
    chart.set_x_categories(target.classes)
    return chart


def _summarize_column(sample: DataSample, name: str) -> Settings:
    column, values = sample.train.columns[name], sample.train.series(name)
    non_null = values.drop_nulls()
    summary = ""
    if column.role in CODED_ROLES:
        # The counts need a name that no column can have.
        levels = non_null.value_counts(sort=True, name="\0").to_series()
        summary = ", ".join(level[:40] for level in levels.head(1 if column.role == "text" else 3))
    elif len(non_null):
        bounds = (non_null.min(), non_null.max())
        summary = " to ".join(f"{bound:.5g}" if isinstance(bound, float) else str(bound) for bound in bounds)
    ratio = sample.explained_variance_ratios.get(name)
    return {
        "column": name,
        "role": column.side or column.role,
        "missing %": round(100 * values.null_count() / len(values), 1),
        "distinct": non_null.n_unique(),
        "explains %": None if ratio is None else round(100 * ratio, 1),
        "values": summary,
    }


def _plot_feature_correlations(sample: DataSample) -> Iterator[Chart]:
    train = sample.train
    names = [name for name in sample.explained_variance_ratios if train.columns[name].role == "number"]
    varied_names = (name for name in names if np.ptp(select_finite_values(train.values(name))))
    names = list(itertools.islice(varied_names, _MAX_CORRELATION_COLUMNS))
    if len(names) > 1:
        matrix = compute_correlations(Standardizer(train, names).compute_z_scores(train))
        chart = Chart("Correlation between numbers", caption=f"The {len(names)} most predictive numeric columns.")
        add_heatmap(chart, matrix, names, colorscale="RdBu", zmin=-1, zmax=1)
        yield chart


def _plot_binned_target_means(sample: DataSample, title: str, values: np.ndarray) -> Chart:
    """Use equal-width bins. The outer 1% is clipped, since outliers would put all other rows in one bin."""
    finite_values = select_finite_values(values)
    low, high = np.quantile(finite_values, [0.01, 0.99], method="nearest")
    is_integer = bool((finite_values % 1 == 0).all())
    width = float(np.ceil((high - low + 1) / 20) if is_integer else (high - low) / 19 or 1)
    bins = (np.clip(values, low, high) - low) // width
    used_bins = np.unique(bins[~np.isnan(bins)])
    centers = low + (used_bins + 0.5) * width - (0.5 if is_integer else 0)
    chart = _plot_target_means(sample, title, [bins == index for index in used_bins], centers)
    if missing_fraction := np.isnan(values).mean():
        chart.caption = f"{missing_fraction:.1%} of the values are missing."
    return chart


def _plot_target_means(
    sample: DataSample, title: str, group_masks: list[np.ndarray], bin_centers: np.ndarray | None = None
) -> Chart:
    """Plot each group's row count and target mean. Without `bin_centers`, the groups are unordered categories."""
    output_count = len(sample.output_names)
    counts = np.array([np.count_nonzero(mask) for mask in group_masks])
    means = np.array([sample.y_true[mask].mean(0) for mask in group_masks]).reshape(len(group_masks), output_count)
    # The mean of a few rows is mostly noise.
    means[counts < min(10, counts.max(initial=0))] = np.nan
    x = np.arange(len(counts)) if bin_centers is None else bin_centers
    mode, marker_size = ("markers", 9) if bin_centers is None else ("lines+markers", 4)
    chart = Chart(title, y_title="rows")
    chart.add_trace("bar", name="rows", x=x, y=counts, marker={"color": "#d5d9de"}, showlegend=False)
    for name, y, color in zip(sample.output_names, means.T, COLORS, strict=False):
        marker = {"size": marker_size, "color": color}
        chart.add_scatter(name, x, y, mode, marker=marker, yaxis="y2", showlegend=output_count > 1)
    range_mode = "tozero" if sample.competition.target.problem_type.predicts_probabilities else "normal"
    axis_title = {"text": format_label(sample.target_axis_title), "standoff": 8}
    chart.update_layout(yaxis2={**_SECONDARY_AXIS, "tickmode": "auto", "rangemode": range_mode, "title": axis_title})
    chart.update_layout(height=260 if output_count == 1 else 360, bargap=0.08)
    return chart


def _check_duplicates(sample: DataSample) -> Iterator[ReportElement]:
    table = sample.competition.table
    constant_columns, duplicate_columns = _find_redundant_columns(sample)
    train_count, test_count = len(table.labeled_frame), len(table.test_frame)
    hashes = hash_rows(Frame(table.features, range(table.row_count)))
    train_hashes = np.unique(hashes[:train_count])
    duplicate_count = train_count - len(train_hashes)
    overlap_count = int(np.isin(hashes[train_count:], train_hashes).sum())
    results = {
        "constant columns": format_names(constant_columns, 20),
        "duplicate columns": format_names(duplicate_columns, 20),
        "duplicate training rows": f"{duplicate_count:,} of {train_count:,}" if duplicate_count else "",
        "test rows that are also in train": f"{overlap_count:,} of {test_count:,}" if overlap_count else "",
    }
    rows = [{"check": check, "found": result or "none"} for check, result in results.items()]
    yield Table("What repeats", rows, "Rows are compared without the id and the target.", is_wide=False)
    if names := format_names([*constant_columns, *duplicate_columns]):
        yield Finding(2, f"Constant or duplicate columns: {names}. `drop_constant` and `drop_duplicate` remove them.")


def _find_redundant_columns(sample: DataSample) -> tuple[list[str], list[str]]:
    """Return the constant and the duplicate columns. The sample is checked first, which rules out most cheaply."""
    table = sample.competition.table
    frame = table.labeled_frame.select(table.features).spread(_MAX_DUPLICATE_CHECK_CELLS // len(table.features))
    candidates = DropConstant(columns=list(frame.columns)).fit(sample.train)
    constant_columns = DropConstant(columns=candidates).fit(frame)
    constant_names = set(constant_columns)
    drop_duplicate = DropDuplicate(columns=[name for name in frame.columns if name not in constant_names])
    return constant_columns, drop_duplicate.fit(frame) if drop_duplicate.fit(sample.train) else []
