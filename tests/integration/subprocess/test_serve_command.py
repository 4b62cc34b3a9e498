import httpx
import pandas as pd
import pytest
from prediction_helpers import MARKUP, get_topic_project, start_server

pytest.importorskip("starlette")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        start_server(get_topic_project(tmp_path_factory.getbasetemp()), "bayes", "linear") as server_url,
        httpx.Client(base_url=server_url, trust_env=False) as client,
    ):
        yield client


def test_predict_endpoint_with_test_rows_matches_test_predictions(client, tmp_path_factory):
    project = get_topic_project(tmp_path_factory.getbasetemp())
    rows = pd.read_csv(project.root / "competition/test.csv").to_dict("records")
    results = client.post("predict", json=rows).json()
    expected_probabilities = project.test_predictions("linear")["y"].tolist()
    assert [result["linear"]["values"]["y"] for result in results] == pytest.approx(expected_probabilities, abs=1e-6)
    assert [result["bayes"]["prediction"]["y"] for result in results] == project.read_submission("bayes")["y"].tolist()
    assert client.post("predict", json=rows[0]).json()["bayes"]["prediction"] == results[0]["bayes"]["prediction"]


@pytest.mark.parametrize(
    ("request_options", "status_code", "message"),
    [
        ({"json": {"post": "a"}}, 400, "lacks the columns"),
        ({"json": {"post": "a", f"size {MARKUP}": "big"}}, 400, "is not a number"),
        ({"json": {"post": ["a"], f"size {MARKUP}": 1}}, 400, "must be a string"),
        ({"json": []}, 400, "Send an object"),
        ({"content": b"{"}, 400, "not JSON"),
        ({"content": b"[" * 100_000}, 400, "not JSON"),
        ({"content": b" " * (2**20 + 1)}, 413, "over 1 MB"),
        ({"json": {}, "headers": {"Host": "elsewhere.test"}}, 400, "Invalid host"),
    ],
)
def test_predict_endpoint_with_invalid_request_returns_cause(client, request_options, status_code, message):
    response = client.post("predict", **request_options)
    assert response.status_code == status_code
    assert message in response.text
