import numpy as np
import pandas as pd
import pytest
from table_helpers import get_main_frame, load_table, look_up_values, write_orders

from foldwise import FoldwiseError
from foldwise.notebook.frames import convert_to_polars
from foldwise.prediction.handler import PredictionHandler
from foldwise.prediction.predictor import BatchPredictor
from foldwise.prediction.sources import InMemoryTable

ITEMS = pd.DataFrame({"id": np.repeat(np.arange(40), 2), "part": np.tile(list("aabbbbcccc"), 8)})
PARTS = pd.DataFrame({"part": list("abc"), "mass": [1.0, 2.0, 4.0]})
TABLES = {"items": {"path": "items.csv", "on": "id"}, "parts": {"path": "parts.csv", "on": "part", "parent": "items"}}


@pytest.fixture
def orders(project):
    write_orders(project, TABLES, {"items.csv": ITEMS, "parts.csv": PARTS}, validation={"folds": 2})
    steps = [{"use": "join", "table": "parts", "stats": ["sum"]}, {"use": "select", "columns": ["parts_mass_sum"]}]
    project.write_recipe("masses", *steps)
    project.write_model("m", "logistic", features="masses")
    return project


def predict(project, ids, **tables):
    return project.predict("m", pd.DataFrame({"id": ids}), tables=tables)["y"].astype(float).tolist()


def add_rows(table, **frames):
    return table.add_rows({name: InMemoryTable(convert_to_polars(frame), name) for name, frame in frames.items()})


def test_new_rows_are_predicted_as_stored_rows_with_the_same_side_rows(orders):
    expected = predict(orders, [30, 31, 33])
    assert len(set(expected)) == 3
    assert expected == pytest.approx(orders.read_submission("m")["y"].astype(float)[[0, 1, 3]].tolist(), abs=1e-5)
    assert predict(orders, [130, 131, 133], items=ITEMS.assign(id=ITEMS["id"] + 100)) == expected
    # Rows that are stored already are not counted twice.
    assert predict(orders, [30, 31, 33], items=ITEMS) == expected
    new_items, new_parts = pd.DataFrame({"id": [77], "part": ["z"]}), pd.DataFrame({"part": ["z"], "mass": [8]})
    assert predict(orders, [77], items=new_items, parts=new_parts) == expected[2:]


def test_missing_or_invalid_side_rows_are_reported(orders):
    with pytest.raises(FoldwiseError, match=r"'items' has no row for any new 'id', such as '77'.*--table items=FILE"):
        predict(orders, [77])
    with pytest.raises(FoldwiseError, match="no table 'item'"):
        predict(orders, [77], item=ITEMS)
    with pytest.raises(FoldwiseError, match="lacks the columns 'part'"):
        predict(orders, [77], items=ITEMS[["id"]])


def test_stored_keys_without_side_rows_need_no_table(project):
    write_orders(project, {"items": TABLES["items"]}, {"items.csv": ITEMS[8:]})
    table = load_table(project, "items").add_rows({})
    assert table.match_groups(get_main_frame(project, table).take(range(4))).tolist() == [-1] * 4


def test_served_form_asks_for_the_id(orders):
    handler = PredictionHandler(BatchPredictor(orders.create_builder(), ["m"]))
    assert [field["name"] for field in handler.form_schema["fields"]] == ["id"]
    assert handler.handle_request({"id": 30})["m"]["prediction"]["y"] is not None


def test_dated_rows_extend_a_history_and_replace_only_their_own_time(project):
    visits = "customer,day,spent\nann,2024-01-01,1\nann,2024-01-02,2\nbob,2024-01-02,3\n"
    write_orders(project, {"visits": {"path": "visits.csv", "on": "customer"}}, {"visits.csv": visits})
    new_visits = pd.DataFrame({"customer": ["ANN", "ann"], "day": ["2024-01-02", "2024-01-03"], "spent": [5, 6]})
    table = add_rows(load_table(project, "visits"), visits=new_visits)
    assert table.frame.select(["customer", "spent"]).to_polars().rows() == [
        ("ann", 1),
        ("bob", 3),
        ("ann", 5),
        ("ann", 6),
    ]
    assert table.groups.read(np.arange(4)).tolist() == [1, 2, 1, 1]


def test_new_rows_of_a_table_with_a_test_copy_leave_training_rows_alone(project):
    frame = pd.DataFrame({"id": [*range(10), 0, 1], "x": range(12), "y": [0, 1] * 6})
    project.write_file("competition/a_train.csv", "id,v\n" + "".join(f"{row},{row % 2}\n" for row in range(10)))
    project.write_file("competition/a_test.csv", "id,v\n0,3\n1,4\n")
    tables = {"a": {"path": "a_train.csv", "test": "a_test.csv", "on": "id"}}
    project.write_competition(frame, 2, tables=tables, validation={"folds": 2})
    table = add_rows(load_table(project, "a"), a=pd.DataFrame({"id": [0], "v": [9]}))
    assert look_up_values(table, get_main_frame(project, table), "v") == [0, 1] * 5 + [9, 4]
    project.write_recipe("joined", {"use": "join", "table": "a"}, {"use": "select", "columns": ["a_v"]})
    project.write_model("m", "logistic", features="joined")
    assert predict(project, [0, 1]) == pytest.approx(project.read_submission("m")["y"].astype(float).tolist(), abs=1e-5)
