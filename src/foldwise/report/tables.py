"""The Tables section: the side tables' relations, how many main rows they cover, and their importance."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.relations.diagram import describe_keys
from foldwise.competition.relations.loader import TableLoader
from foldwise.competition.relations.table import RelatedTable
from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError, format_names, raise_if_fatal
from foldwise.features.aggregation.aggregator import Aggregator
from foldwise.features.aggregation.features import Feature
from foldwise.features.aggregation.paths import TablePath
from foldwise.models.runs import Run
from foldwise.report.elements import Chart, Finding, ReportElement, Table
from foldwise.report.plots import plot_ranked_bars
from foldwise.report.table_importance import find_table_run, measure_table_importance
from foldwise.storage.columns import Frame
from foldwise.storage.writer import to_column_chunk

_SAMPLE_ROW_COUNT = 5_000
_MAX_COVERAGE_GAP = 25
_MAX_PLOTTED_TABLES = 20


def build_tables_section(builder: Builder, runs: dict[str, Run]) -> Iterator[ReportElement]:
    """Yield the relations and coverage of the declared tables, and their importance in the best of `runs` with any."""
    competition, loader, rows = builder.competition, TableLoader(builder.competition), []
    for name in loader.names:
        try:
            rows.append(_describe_table(competition, loader.load_table(name)))
        except FoldwiseError as error:
            raise_if_fatal(error)
            yield Finding(6, str(error))
    if not rows:
        return
    caption = "A main row is covered if any row of the table counts for it, after the cut-offs."
    yield Table("The relations", rows, caption)
    yield _plot_coverage(rows, competition.has_test)
    gaps = {row["table"]: row["train covered %"] - row["test covered %"] for row in rows if competition.has_test}
    if names := [name for name, gap in gaps.items() if gap > _MAX_COVERAGE_GAP]:
        remedy = "Scores that rely on such a table are optimistic."
        yield Finding(8, f"Far fewer test rows than training rows have rows in {format_names(names)}. {remedy}")
    yield from _summarize_importance(builder, runs)


def _describe_table(competition: Competition, table: RelatedTable) -> Settings:
    train_counts, test_counts = (
        _count_matches(competition, table, frame)
        for frame in (competition.table.labeled_frame, competition.table.test_frame)
    )
    cutoff = None
    if table.cutoff:
        cutoff = ", ".join(table.cutoff.axis.columns) if table.cutoff.axis else f"{table.cutoff.value:g}, relative"
    return {
        "table": table.name,
        "joins": table.parent.name if table.parent else "the main table",
        "as": table.kind,
        "on": describe_keys(table.parser.spec),
        "time": table.time,
        "cut-off": cutoff,
        "rows": table.row_count,
        "columns": len(table.features),
        "train covered %": round(100 * float(np.mean(train_counts > 0)), 1),
        "test covered %": round(100 * float(np.mean(test_counts > 0)), 1) if len(test_counts) else None,
        "rows per main row": round(float(train_counts.mean()), 1),
    }


def _count_matches(competition: Competition, table: RelatedTable, main_rows: Frame) -> np.ndarray:
    columns = {name: competition.get_raw_column(name) for name in table.main_columns}
    aggregator = Aggregator(replace(TablePath.from_tables([table], {}), is_weighted=False))
    outputs = aggregator.compute_outputs(
        {"": Feature("count")}, Frame(columns, main_rows.rows).spread(_SAMPLE_ROW_COUNT)
    )
    return np.nan_to_num(to_column_chunk(outputs[""]).values)


def _plot_coverage(rows: list[Settings], has_test: bool) -> Chart:
    rows, chart = rows[:_MAX_PLOTTED_TABLES], Chart("Coverage by table", "% of main rows")
    for partition in ("train", "test") if has_test else ("train",):
        values = [row[f"{partition} covered %"] for row in rows]
        chart.add_trace("bar", name=partition, orientation="h", x=values, y=range(len(rows)))
    chart.set_y_categories(row["table"] for row in rows)
    chart.update_layout(height=max(180, 90 + 26 * len(rows)), xaxis={"range": [0, 100]})
    return chart


def _summarize_importance(builder: Builder, runs: dict[str, Run]) -> Iterator[ReportElement]:
    name = find_table_run(builder, runs)
    if name is None:
        yield Finding(
            5, "No fitted model uses the side tables. Run `foldwise auto`, or add `aggregate_table` to a recipe."
        )
        return
    metric_name, importance = builder.competition.metric.name, measure_table_importance(builder, name, runs[name])
    caption = (
        f"How much worse {metric_name} gets for {name} on held-out rows, when the features from a table and from those "
        "below it are shuffled. A refitted model may lose less."
    )
    rows = [
        {"table": table_name, "features": count, "importance": loss.value, "±": loss.margin}
        for table_name, (count, loss) in importance.items()
    ]
    yield plot_ranked_bars(
        "Permutation importance of each table",
        {table_name: loss.value for table_name, (_, loss) in importance.items()},
        metric_name,
        caption,
    )
    yield Table("Importance by table", rows, "± is a 95% confidence interval.", is_wide=False)
