"""Each layout, filled with known predictions. No model is fitted."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from submission_helpers import create_format, fill_sample

from foldwise import FoldwiseError

KEYED_TEST = "store,item,x\n1,b,0\n1,a,0\n2,a,0"
RANKED_TEST = "q,doc,x\n7,10,0\n7,11,0\n7,12,0\n8,10,0\n8,13,0"
RANKED_SCORES = [0.1, 0.9, 0.5, 0.2, 0.3]
RANKING = {"metric": "ndcg@2", "query": "q"}
ID_TEST = "id,x\n1,0\n2,0"
PROBABILITIES = [[0.5, 0.25, 0.25], [0.125, 0.125, 0.75]]


@pytest.mark.parametrize("id_setting", [["store", "item"], "store", None])
def test_sample_with_several_key_columns_is_matched_on_all(project, id_setting):
    submission_format = create_format(project, KEYED_TEST, "store,item,y\n1,a,0\n1,b,0\n2,a,0", id=id_setting)
    assert fill_sample(submission_format, [1, 2, 3]) == "store,item,y\n1,a,2.0\n1,b,1.0\n2,a,3.0"


def test_composite_id_keeps_its_parts_as_features(project):
    create_format(project, KEYED_TEST, "store,item,y\n1,a,0\n1,b,0\n2,a,0", id=["store", "item"])
    assert list(project.create_builder().competition.table.features) == ["store", "item", "x"]


@pytest.mark.parametrize("ids", [["a_1", "b_1", "a_2"], ["A_01", "B_01", "A_02"]])
def test_joined_id_is_matched_by_its_format(project, ids):
    sample = "ID,y\n" + "\n".join(f"{value},0" for value in ids)
    submission_format = create_format(project, KEYED_TEST, sample, submission={"id_format": "{item}_{store}"})
    assert fill_sample(submission_format, [1, 2, 3]).split()[1:] == [f"{ids[0]},2.0", f"{ids[1]},1.0", f"{ids[2]},3.0"]


def test_sample_column_named_like_a_feature_receives_predictions(project):
    submission_format = create_format(project, "id,target\n1,a\n2,b", "id,target\n2,0\n1,0", id="id")
    assert fill_sample(submission_format, [1, 2]) == "id,target\n2,2.0\n1,1.0"


@pytest.mark.parametrize("header", ["q,doc", "SearchId,PropertyId"])
def test_sample_of_only_ids_without_query_raises(project, header):
    with pytest.raises(FoldwiseError, match="all hold ids"):
        create_format(project, RANKED_TEST, f"{header}\n7,10\n7,11\n7,12\n8,10\n8,13", id="q")


@pytest.mark.parametrize(
    ("labels", "sample_labels", "expected"),
    [
        (["000", "001"], "00", ["000", "001"]),
        (["No", "Yes"], "00", ["0", "1"]),
        (["Fraud", "Not Fraud"], "01", ["1", "0"]),
        (["1", "2"], "01", ["0", "1"]),
        (["-1", "1"], "00", ["-1", "1"]),
        (["0", "1"], ["No", "No"], ["No", "Yes"]),
        (["cat", "dog"], ["CAT", "CAT"], ["CAT", "DOG"]),
    ],
)
def test_labels_follow_sample_notation(project, labels, sample_labels, expected):
    sample = "id,y\n1,{}\n2,{}".format(*sample_labels)
    submission_format = create_format(project, ID_TEST, sample, labels, id="id", metric="accuracy")
    assert fill_sample(submission_format, [0.1, 0.9]) == "id,y\n1,{}\n2,{}".format(*expected)


def test_numbers_for_labels_without_meaning_raise_until_settled(project):
    arguments, settings = (ID_TEST, "id,y\n1,0\n2,0", ["cat", "dog"]), {"id": "id", "metric": "accuracy"}
    with pytest.raises(FoldwiseError, match="under `classes`"):
        create_format(project, *arguments, **settings)
    numbered = create_format(project, *arguments, **settings, classes=["dog", "cat"])
    assert fill_sample(numbered, [0.1, 0.9]) == "id,y\n1,0\n2,1"
    named = create_format(project, *arguments, **settings, submission={"labels": ["cat", "dog"]})
    assert fill_sample(named, [0.1, 0.9]) == "id,y\n1,cat\n2,dog"


CLASSES = {"labels": "abc", "id": "id", "metric": "logloss"}
QUANTILES = {"id": "id", "metric": "pinball", "quantiles": [0.05, 0.95]}
LAYOUTS = {
    "both classes": (
        (ID_TEST, "id,p_1,p_0\n1,0,0\n2,0,0", [0.25, 0.5]),
        CLASSES | {"labels": "01"},
        "id,p_1,p_0\n1,0.25,0.75\n2,0.5,0.5",
    ),
    "quantile columns": (
        (ID_TEST, "id,q95,q05\n1,0,0\n2,0,0", [[1, 2], [3, 4]]),
        QUANTILES,
        "id,q95,q05\n1,2.0,1.0\n2,4.0,3.0",
    ),
    "interval columns": (
        (ID_TEST, "id,pi_upper,pi_lower\n1,0,0\n2,0,0", [[1, 2], [3, 4]]),
        QUANTILES,
        "id,pi_upper,pi_lower\n1,2.0,1.0\n2,4.0,3.0",
    ),
    "long classes": (
        (ID_TEST, "id,y,p\n1,c,0\n1,a,0\n1,b,0\n2,c,0\n2,a,0\n2,b,0", PROBABILITIES),
        CLASSES,
        "id,y,p\n1,c,0.25\n1,a,0.5\n1,b,0.25\n2,c,0.75\n2,a,0.125\n2,b,0.125",
    ),
    "long quantiles in the id": (
        (ID_TEST, "id,y\n1_0.05,0\n1_0.95,0\n2_0.05,0\n2_0.95,0", [[1, 2], [3, 4]]),
        QUANTILES | {"submission": {"id_format": "{id}_{output}"}},
        "id,y\n1_0.05,1.0\n1_0.95,2.0\n2_0.05,3.0\n2_0.95,4.0",
    ),
    "ranked rows": (
        (RANKED_TEST, "SearchId,PropertyId\n7,10\n7,11\n7,12\n8,10\n8,13", RANKED_SCORES),
        RANKING,
        "SearchId,PropertyId\n7,11\n7,12\n7,10\n8,13\n8,10",
    ),
    "rank column": (
        (RANKED_TEST, "q,doc,rank\n7,10,1\n7,11,2\n7,12,3\n8,10,1\n8,13,2", RANKED_SCORES),
        RANKING | {"id": ["q", "doc"]},
        "q,doc,rank\n7,10,3\n7,11,1\n7,12,2\n8,10,2\n8,13,1",
    ),
    "whole lists": (
        (RANKED_TEST, "q,doc\n7,10 11 12\n8,10 13", RANKED_SCORES),
        RANKING | {"id": ["q", "doc"]},
        "q,doc\n7,11 12 10\n8,13 10",
    ),
    "cut lists": (
        (RANKED_TEST, "Query,Best\n7,10 11\n8,10 13", RANKED_SCORES),
        RANKING,
        "Query,Best\n7,11 12\n8,13 10",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_expected_submission_and_inference_table(project, layout):
    (test, sample, predictions), settings, expected = LAYOUTS[layout]
    submission_format = create_format(project, test, sample, **settings)
    assert fill_sample(submission_format, predictions) == expected
    assert fill_sample(submission_format, predictions, pl.read_csv(io.StringIO(test), infer_schema=False)) == expected


def test_long_sample_in_other_row_order_is_matched_by_id(project):
    submission_format = create_format(project, ID_TEST, "id,q,y\n2,0.95,0\n1,0.05,0\n2,0.05,0\n1,0.95,0", **QUANTILES)
    expected = "id,q,y\n2,0.95,4.0\n1,0.05,1.0\n2,0.05,3.0\n1,0.95,2.0"
    assert fill_sample(submission_format, [[1, 2], [3, 4]]) == expected


def test_predict_copies_every_key_column_from_its_row(project):
    create_format(project, KEYED_TEST, "store,item,y\n1,a,0\n1,b,0\n2,a,0", id="store")
    project.write_model("m", "constant")
    rows = pd.DataFrame({"store": [2, 1], "item": ["b", "a"], "x": 0})
    assert project.predict("m", rows)["item"].tolist() == ["b", "a"]


def test_blend_after_change_of_submission_settings_rewrites_file(project):
    arguments, settings = (ID_TEST, "id,y\n1,no\n2,no", ["no", "yes"]), {"id": "id", "metric": "accuracy"}
    create_format(project, *arguments, **settings)
    project.write_model("m", "constant")
    is_positive = project.read_submission("m")["y"] == "yes"
    create_format(project, *arguments, **settings, submission={"labels": ["N", "Y"]})
    assert project.read_submission("m")["y"].tolist() == np.where(is_positive, "Y", "N").tolist()


def test_baseline_that_copies_a_feature_after_a_unique_id_receives_predictions(project):
    submission_format = create_format(project, "id,x\n1,5\n2,6\n3,7", "id,guess\n1,5\n2,6\n3,7", id="id")
    assert fill_sample(submission_format, [1, 2, 3]) == "id,guess\n1,1.0\n2,2.0\n3,3.0"
