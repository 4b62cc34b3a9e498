"""Assembling the report's sections."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from foldwise.engine.builder import Builder
from foldwise.report import blends, data, drift, errors, forecasts, models, predictions, searches
from foldwise.report.elements import Chart, Finding, ReportElement, Table, format_label
from foldwise.report.rendering import render_page
from foldwise.report.sample import DataSample
from foldwise.storage.atomic import write_text

_MAX_FINDINGS = 6


class Report:
    """The report on the workspace that `builder` has open.

    Attributes:
        findings: The messages of the findings with the highest priority.
    """

    def __init__(self, builder: Builder) -> None:
        self._competition = competition = builder.competition
        sample = DataSample(competition)
        runs = models.load_current_runs(builder.catalog)
        self._best_run = next(iter(runs.items()), None)
        self._lead_description = models.describe_lead(runs)
        self._findings: list[Finding] = []
        self._sections: dict[str, list[Chart | Table]] = {}
        self._add_elements("Data", data.build_data_section(sample))
        self._add_elements("Columns", data.build_columns_section(sample))
        self._add_elements("Validation", drift.build_validation_section(sample))
        self._add_elements("Forecasts", forecasts.build_forecast_section(competition, runs))
        if competition.spec.tables:
            from foldwise.report.tables import build_tables_section

            self._add_elements("Tables", build_tables_section(builder, runs))
        self._add_elements("Models", models.build_models_section(builder.catalog, runs))
        if self._best_run:
            name, run = self._best_run
            self._add_elements(f"The best run: {name}", predictions.build_prediction_diagnostics(competition, runs))
            self._add_elements(f"The best run: {name}", errors.build_error_analysis(sample, run))
        self._add_elements("Blend", blends.build_blend_section(competition, runs))
        self._add_elements("Searches and submissions", searches.build_searches_section(builder))
        self._findings.sort(key=lambda finding: -finding.priority)
        self.findings = [finding.message for finding in self._findings[:_MAX_FINDINGS]]

    def create_figures(self) -> dict[str, Any]:
        """Return every chart as a Plotly figure, by title."""
        from plotly.graph_objects import Figure

        charts = [element for section in self._sections.values() for element in section if isinstance(element, Chart)]
        figures = {chart.title: Figure(chart.to_plotly_json()) for chart in charts}
        for title, figure in figures.items():
            figure.update_layout(title_text=format_label(title, 80), title_y=0.97, margin_t=70, template="none")
        return figures

    def write_html(self, path: Path) -> None:
        """Write the report to `path` as one self-contained page."""
        title = self._competition.store.root.name
        write_text(path, render_page(title, self._format_summary(), self.findings, self._sections))

    def _add_elements(self, section_title: str, elements: Iterable[ReportElement]) -> None:
        for element in elements:
            if isinstance(element, Finding):
                self._findings.append(element)
            else:
                self._sections.setdefault(section_title, []).append(element)

    def _format_summary(self) -> str:
        table = self._competition.table
        summary = f"Training rows: {table.train_row_count:,}. Test rows: {len(table.test_frame):,}."
        summary += f" Columns: {len(table.features):,}. Metric: {self._competition.metric.name}."
        if self._best_run:
            name, run = self._best_run
            summary += f" The best run is {name}, with an out-of-fold score of {run.score:.5f}."
        return f"{summary} {self._lead_description}".strip()
