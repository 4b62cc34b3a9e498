import numpy as np
import pytest
from helpers import simulate_table

from foldwise.competition.class_columns import find_class_columns
from foldwise.competition.class_labels import find_class_indices, resolve_classes
from foldwise.competition.label_meaning import find_positive_label
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.positive_class import SampleEvidence, find_positive_class, is_symmetric_metric
from foldwise.competition.spec import CompetitionSpec


def resolve_labels(train_labels, extra_labels=(), **settings):
    spec = CompetitionSpec.model_validate({"train": "t", "target": "y", "metric": "logloss"} | settings)
    return resolve_classes(spec, get_builtin_metric("logloss"), train_labels, list(extra_labels))


@pytest.mark.parametrize(
    ("train_labels", "extra_labels", "expected", "is_revised"),
    [
        (["0", "1", "NA"], [], ["0", "1"], False),
        (["10", "2", "?", "-"], [], ["2", "10"], True),
        (["no", "yes", "NA"], [], ["no", "yes"], True),
        (["NO", "YES", "NA"], [], ["NO", "YES"], True),
        (["EU", "NA", "APAC"], [], ["APAC", "EU", "NA"], False),
        (["None", "Apnea", "Insomnia"], [], ["Apnea", "Insomnia", "None"], False),
        (["<=50K", ">50K"], [" >50K.", "<=50k"], ["<=50K", ">50K"], True),
        (["Yes", "yes", "No"], [], ["No", "Yes"], True),
        (["BB", "Bb", "bb"], [], ["BB", "Bb", "bb"], False),
    ],
)
def test_resolve_classes_drops_missing_labels_and_merges_spellings(train_labels, extra_labels, expected, is_revised):
    labels = resolve_labels(train_labels, extra_labels)
    assert (labels.classes, labels.is_revised) == (expected, is_revised)


def test_resolve_classes_with_listed_missing_token_keeps_it():
    assert resolve_labels(["no", "yes", "NA", "?"], classes=["NA", "no", "yes"]).classes == ["NA", "no", "yes"]


def test_find_class_indices_ignores_case_only_where_unambiguous():
    assert find_class_indices(["a", "A", " B.", "?", "1.0"], ["a", "A", "b", "1"]) == [0, 1, 2, -1, 3]


@pytest.mark.parametrize(
    ("negative", "positive", "column_name"),
    [
        ("Not Fraud", "Fraud", "y"),
        ("NotFraud", "Fraud", "y"),
        ("non-toxic", "hate", "y"),
        ("no-recurrence-events", "recurrence-events", "y"),
        ("didn't buy", "bought", "y"),
        ("invalid", "valid", "y"),
        ("neutral or dissatisfied", "satisfied", "y"),
        ("no", "Yes", "no_show"),
        ("Absence", "Presence", "y"),
        ("<=50K", ">50K", "y"),
        ("normal", "abnormal", "y"),
        ("Existing Customer", "Attrited Customer", "Attrition_Flag"),
        ("male", "female", "is_female"),
        ("good", "bad", "BadLoan"),
        ("show", "no-show", "No_Show"),
        ("tested_negative", "tested_positive", "y"),
        ("-1", "1", "y"),
    ],
)
def test_find_positive_label_follows_meaning_in_either_order(negative, positive, column_name):
    assert find_positive_label([negative, positive], [column_name]) == 1
    assert find_positive_label([positive, negative], [column_name]) == 0


@pytest.mark.parametrize("labels", [["cat", "dog"], ["Bad", "Good"], ["x", "y"], ["healthy", "unhealthy"], ["F", "M"]])
def test_find_positive_label_without_evidence_returns_none(labels):
    assert find_positive_label(labels, ["y"]) is None


@pytest.mark.parametrize(
    ("classes", "mean", "expected"),
    [
        (["cat", "dog"], 0.3, 0),
        (["cat", "dog"], 0.7, 1),
        (["cat", "dog"], 0.1, None),
        (["no", "yes"], 0.3, 1),
        (["no", "yes"], 0.30123, 0),
        (["0", "1"], 0.30123, 1),
    ],
)
def test_find_positive_class_compares_sample_mean_with_class_frequencies(classes, mean, expected):
    assert find_positive_class(classes, 0.69877, ["y"], SampleEvidence(mean=mean)) == expected


def test_is_symmetric_metric_separates_metrics_of_the_positive_class():
    names = ["auc", "logloss", "accuracy", "f1", "precision", "recall"]
    assert [name for name in names if is_symmetric_metric(get_builtin_metric(name))] == names[:3]


@pytest.mark.parametrize(
    ("header", "classes", "expected"),
    [
        (["id", "predict_11", "predict_1", "predict_0"], ["0", "1", "11"], [None, 2, 1, 0]),
        (["High_Risk", "low risk"], ["high risk", "low risk"], [0, 1]),
        (["P(b)", "P(a)"], ["a", "b"], [1, 0]),
        (["b_score", "a_score"], ["a", "b"], [1, 0]),
        (["id", "prob_not_fraud"], ["Fraud", "Not Fraud"], [None, 1]),
        (["id", "model_0"], ["0", "1"], [None, None]),
    ],
)
def test_find_class_columns_with_any_affix_returns_class_indices(header, classes, expected):
    assert list(map(find_class_columns(header, "y", classes).get, header)) == expected


@pytest.mark.parametrize(
    ("labels", "metric", "expected_classes", "is_key_changed"),
    [
        (["Fraud", "Not Fraud"], "auc", ["Not Fraud", "Fraud"], True),
        (["Fraud", "Not Fraud"], "accuracy", ["Fraud", "Not Fraud"], False),
        (["no", "yes", "NA"], "accuracy", ["no", "yes"], True),
        (["no", "yes"], "auc", ["no", "yes"], False),
    ],
)
def test_folds_key_changes_only_for_revised_labels(
    project, monkeypatch, labels, metric, expected_classes, is_key_changed
):
    project.write_competition(simulate_table(30).assign(y=np.resize(labels, 30)), 0, metric=metric)
    competition = project.create_builder().competition
    assert competition.target.classes == expected_classes
    key = competition.folds_key
    monkeypatch.setattr("foldwise.competition.competition.load_revised_classes", lambda *_: [])
    assert (project.create_builder().competition.folds_key != key) == is_key_changed
