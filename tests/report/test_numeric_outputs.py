import numpy as np
import pytest
from helpers import simulate_table


def build_figures(project, frame, **settings):
    project.write_competition(frame.drop(columns="when"), target="v", validation={"folds": 2}, **settings)
    for name, alpha in {"weak": 1e3, "strong": 1.0}.items():
        project.write_model(name, "ridge", params={"alpha": alpha})
    project.write_ensemble("blend", "weights")
    project.blend()
    return project.figures()


def test_report_of_ranking_plots_relevance_by_position(project):
    frame = simulate_table().assign(query=np.arange(400) // 10)
    frame["v"] = np.digitize(frame["x"], [0, 1])
    predicted, ideal = build_figures(project, frame, metric="ndcg@5", query="query")["Relevance by position"].data
    assert ideal.y[0] == pytest.approx(frame[:300].groupby("query")["v"].max().mean(), abs=1e-4)
    assert predicted.y[0] > ideal.y[0] - 0.2 > predicted.y[-1] + 1


def test_report_of_survival_plots_earlier_events_for_higher_risk(project):
    frame = simulate_table().assign(event=np.arange(400) % 5 > 0)
    figures = build_figures(project, frame, metric="concordance", event="event")
    curves = figures["Survival by predicted risk"].data
    median_times = [curve.x[np.argmax(np.array(curve.y) < 0.5)] for curve in curves]
    assert median_times == sorted(median_times, reverse=True)
    assert "Residuals of v" not in figures


def test_report_of_quantiles_plots_coverage(project):
    figures = build_figures(project, simulate_table(), metric="pinball", quantiles=[0.1, 0.9])
    assert figures["Coverage of the quantiles"].data[0].y == pytest.approx([0.1, 0.9], abs=0.05)
