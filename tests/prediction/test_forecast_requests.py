"""Serving a forecast."""

import pytest

from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.errors import FoldwiseError
from foldwise.prediction.handler import PredictionHandler
from foldwise.prediction.predictor import BatchPredictor


@pytest.mark.parametrize("has_test", [True, False])
def test_handler_of_a_forecast_starts_and_predicts_only_later_rows(project, has_test):
    train, test, _ = PanelSimulator(period_count=40, horizon=7).simulate()
    settings = {"train": "train.csv", "target": "sales", "metric": "mae"} | ({"test": "test.csv"} if has_test else {})
    forecast = {"time": "date", "series": ["store", "item"], "horizon": 7}
    project.write_file("competition/competition.toml", settings | {"forecast": forecast})
    train.write_csv(project.root / "competition/train.csv")
    test.write_csv(project.root / "competition/test.csv")
    project.write_recipe("last", {"use": "last_values"})
    project.write_model("m", "naive", features="last")
    handler = PredictionHandler(BatchPredictor(project.create_builder(), ["m"]))
    row = {field["name"]: field["example"] for field in handler.form_schema["fields"]}
    assert row["date"] == str((test if has_test else train)["date"][0])
    result = handler.handle_request(row | {"date": str(test["date"][0])})
    assert result["m"]["values"]["sales"] == train.filter(store=1, item=1)["sales"][-1]
    with pytest.raises(FoldwiseError, match="Forecast later periods"):
        handler.handle_request(row | {"date": str(train["date"][-1])})
