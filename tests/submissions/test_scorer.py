import numpy as np
import pytest
from submission_helpers import create_format

from foldwise import FoldwiseError


def score_csv_text(project, submission, answers, metric):
    return project.score(project.write_file("s.csv", submission), project.write_file("a.csv", answers), metric)


@pytest.mark.parametrize(
    ("metric", "submission", "answers", "expected"),
    [
        ("accuracy", "id,y\n2,b\n1,a\n3,a", "id,y,Usage\n1,a,Public\n2,b,Public\n3,b,Private", 2 / 3),
        ("logloss", "id,a,b\n1,2,2\n2,1,3", "id,a,b\n1,1,0\n2,0,1", -np.log(0.5 * 0.75) / 2),
        ("logloss", "id,b,a\n1,0.5,0.5\n2,0.75,0.25", "id,y\n1,a\n2,b", -np.log(0.5 * 0.75) / 2),
        ("auc", "id,y\n1,0.2\n2,0.9\n3,0.1", "id,y\n1,0\n2,1\n3,1", 0.5),
        ("map@3", "id,y\n1,b a c\n2,a", "id,y\n1,a\n2,b", 0.25),
        ("rmse", "id,y\n1,1\n2,4", "id,y\n1,4\n2,1", 3),
    ],
)
def test_score_with_valid_files_returns_metric_value(project, metric, submission, answers, expected):
    assert score_csv_text(project, submission, answers, metric) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "submission", "message"),
    [
        ("rmse", "id,y\n1,1\n2,", "not a finite number"),
        ("rmse", "id,y\n1,1", "ids '2'"),
        ("accuracy", "id,y\n1,no\n2,yes", "labels such as"),
        ("logloss", "id,y\n1,0.5\n2,1.5", "outside 0 to 1: min=0.5, max=1.5"),
        ("logloss", "id,0,other\n1,0.5,0.5\n2,0.5,0.5", "no column for the classes '1'"),
    ],
)
def test_score_with_invalid_submission_raises_with_cause(project, metric, submission, message):
    with pytest.raises(FoldwiseError, match=message):
        score_csv_text(project, submission, "id,y\n1,0\n2,1", metric)


@pytest.mark.parametrize(
    ("metric", "submission", "answers", "expected"),
    [
        ("map@3", "id,y\n1,b a c\n2,c a d", "id,y\n1,a b\n2,a d", (1 + (1 / 2 + 2 / 3) / 2) / 2),
        ("f1_samples", "id,y\n1,a b\n2,c", "id,y\n1,a\n2,c", (2 / 3 + 1) / 2),
        ("mae", "s,i,y\n1,b,5\n1,a,1", "s,i,y\n1,a,2\n1,b,5", 0.5),
        ("mae", "id,y\n1.0,1\n2.0,1", "id,y,_weight\n1,1,1\n2,5,3", 3),
        ("accuracy", "id,y\n1,YES\n2,no", "id,y\n1,yes.\n2,No", 1),
        ("auc", "id,y\n1,0.9\n2,0.1", "id,y\n1,Fraud\n2,Not Fraud", 1),
        ("auc", "id,prob_no\n1,0.1\n2,0.9", "id,y\n1,yes\n2,no", 1),
        ("mrr", "id,y\n1,2\n2,1\n3,2\n4,1", "id,y,_group\n1,1,a\n2,0,a\n3,0,b\n4,1,b", 0.75),
        ("concordance", "id,risk\n1,3\n2,1\n3,2", "id,time,_event\n1,1,1\n2,2,0\n3,3,1", 1),
        ("pinball", "id,q90,q10\n1,4,1", "id,y\n1,2", (0.1 * 1 + 0.1 * 2) / 2),
    ],
)
def test_score_without_workspace_reads_keys_sets_and_metadata(project, metric, submission, answers, expected):
    assert score_csv_text(project, submission, answers, metric) == pytest.approx(expected)


RANKED_TEST = "q,doc,x\n7,10,0\n7,11,0\n8,10,0\n8,13,0"
RANKED_ANSWERS = "q,doc,y\n8,10,1\n8,13,0\n7,10,1\n7,11,0"
RANKING = {"metric": "map@2", "query": "q", "id": ["q", "doc"]}
LONG_SAMPLE = "id,y,p\n1,a,0.5\n1,b,0.25\n1,c,0.25"


@pytest.mark.parametrize(
    ("test", "submission", "answers", "settings", "expected"),
    [
        (
            "s,i,holiday\n1,a,TRUE\n1,b,FALSE",
            "ID,y\n1_b,0\n1_a,0",
            "ID,y\n1_b,6\n1_a,12",
            {
                "metric": "mae",
                "submission": {"id_format": "{s}_{i}"},
                "score_weight": "CASE WHEN holiday THEN 5 ELSE 1 END",
            },
            11,
        ),
        (
            "id,x\n1,0\n2,0",
            "id,y\n1,1\n2,0",
            "id,y\n1,Yes\n2,Yes",
            {"metric": "recall", "labels": ["No", "Yes"], "id": "id"},
            0.5,
        ),
        ("id,x\n1,0", LONG_SAMPLE, "id,y\n1,b", {"metric": "logloss", "labels": "abc", "id": "id"}, np.log(4)),
        (
            "id,x\n1,0",
            LONG_SAMPLE,
            "id,y,p\n1,c,0\n1,b,0\n1,a,1",
            {"metric": "logloss", "labels": "abc", "id": "id"},
            np.log(2),
        ),
        (RANKED_TEST, "q,doc\n7,11\n7,10\n8,10\n8,13", RANKED_ANSWERS, RANKING, 0.75),
        (RANKED_TEST, "q,doc\n7,11 10\n8,10 13", RANKED_ANSWERS, RANKING, 0.75),
        (RANKED_TEST, "q,doc\n7,11 10\n8,10 13", "q,doc\n7,10\n8,13 10", RANKING, 0.75),
    ],
)
def test_score_in_workspace_follows_layout_and_test_columns(project, test, submission, answers, settings, expected):
    create_format(project, test, submission, **settings)
    assert score_csv_text(project, submission, answers, None) == pytest.approx(expected)


def test_score_with_workspace_encoding_decodes_answers_and_unicode_submission(project):
    create_format(project, "id,x\n1,0", "id,y\n1,a", "ab", metric="accuracy", id="id", read={"encoding": "cp1251"})
    answers = "id,y\n1,да\n2,нет".encode("cp1251")
    assert score_csv_text(project, "id,y\n1,да\n2,да", answers, None) == 0.5


def test_score_in_workspace_accepts_the_samples_columns_in_any_order(project):
    create_format(project, "id,x\n1,0\n2,0", "id,y\n1,0\n2,0", id="id", metric="mae")
    assert score_csv_text(project, "y,id\n5,2\n3,1", "id,y\n1,1\n2,1", None) == 3
