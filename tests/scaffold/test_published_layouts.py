"""`init` on simulated competitions, whose samples are then filled with known predictions. No model is fitted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from submission_helpers import fill_sample

from foldwise import FoldwiseError, Workspace
from foldwise.competition.competition import Competition
from foldwise.prediction.sources import open_file
from foldwise.storage.store import Store
from foldwise.submissions.format_selection import create_submission_format

ROW_COUNT = 60
TEST = "id,x\n101,1\n102,2\n"
PROBABILITIES = [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]


def create_train(**cycles):
    columns = {name: np.resize(values, ROW_COUNT) for name, values in cycles.items()}
    return pd.DataFrame({"id": range(ROW_COUNT), "x": np.random.default_rng(0).random(ROW_COUNT)} | columns)


@pytest.fixture
def init_format(tmp_path):
    """Return a function that runs `init` on `files`, which are frames or CSV text, and returns the format."""

    def run_init(files, **settings):
        (tmp_path / "data").mkdir()
        for name, table in files.items():
            text = table if isinstance(table, str) else table.to_csv(index=False)
            (tmp_path / "data" / f"{name}.csv").write_text(text)
        Workspace.init(tmp_path / "work", tmp_path / "data", **settings)
        return create_submission_format(Competition(Store(tmp_path / "work")))

    return run_init


def score_text(tmp_path, submission, answers):
    (tmp_path / "submission.csv").write_text(submission)
    (tmp_path / "answers.csv").write_text(answers)
    return Workspace(tmp_path / "work").score(tmp_path / "submission.csv", tmp_path / "answers.csv")


@pytest.mark.parametrize(
    ("metric", "sample"), [("ndcg@2", "102,a\n101,a"), ("map@2", "102,a\n102,b\n101,a\n101,b")], ids=["one", "several"]
)
def test_ranked_classes_get_a_row_each(init_format, tmp_path, metric, sample):
    files = {"train": create_train(y=list("abc")), "test": TEST, "sample": "id,country\n" + sample}
    submission_format = init_format(files, metric=metric)
    submission = fill_sample(submission_format, PROBABILITIES)
    assert submission.split() == ["id,country", "102,a", "102,b", "101,c", "101,b"]
    predicted = fill_sample(submission_format, PROBABILITIES[:1], pl.DataFrame({"id": ["7"]}))
    assert predicted.split() == ["id,country", "7,c", "7,b"]
    second_rank_gain = 1 / np.log2(3) if metric == "ndcg@2" else 0.5
    assert score_text(tmp_path, submission, "id,y\n101,b\n102,a") == pytest.approx((1 + second_rank_gain) / 2)


def test_ranked_class_rows_keep_labels_of_several_words(init_format, tmp_path):
    train = create_train(y=["New Delhi", "New York", "Rome"])
    files = {"train": train, "test": TEST, "sample": "id,y\n101,New York\n102,New York"}
    submission = fill_sample(init_format(files, metric="ndcg@2"), PROBABILITIES)
    assert submission.splitlines()[1:3] == ["101,Rome", "101,New York"]
    assert score_text(tmp_path, submission, "id,y\n101,New Delhi\n102,New Delhi") == 0.5


def test_one_class_for_each_id_is_a_list_under_map(init_format):
    files = {"train": create_train(y=list("abc")), "test": TEST, "sample": "id,y\n101,a\n102,a"}
    assert fill_sample(init_format(files, metric="map@2"), PROBABILITIES) == "id,y\n101,c b\n102,a b"


@pytest.mark.parametrize("header", ["search,item", "SearchId,PropertyId"])
def test_sample_of_top_rows_gets_the_best_rows_of_each_query(init_format, tmp_path, header):
    train = create_train(search=np.arange(ROW_COUNT) // 3, item=range(20, 27), y=[0, 1, 0, 0]).drop(columns="id")
    test = "search,item,x\n70,20,0\n70,21,0\n70,22,0\n80,20,0\n80,23,0\n80,24,0\n90,25,0"
    sample = f"{header}\n80,20\n80,23\n90,25\n70,20\n70,21"
    submission_format = init_format({"train": train, "test": test, "sample": sample}, metric="mrr")
    submission = fill_sample(submission_format, [1, 2, 3, 6, 4, 5, 0])
    assert submission.split() == [header, "80,20", "80,24", "90,25", "70,22", "70,21"]
    inputs = pl.DataFrame({"search": ["5"] * 3, "item": ["1", "2", "3"]})
    assert fill_sample(submission_format, [2, 1, 3], inputs).split() == [header, "5,3", "5,1"]
    answers = "search,item,y\n70,20,0\n70,21,1\n70,22,0\n80,20,1\n80,23,0\n80,24,0\n90,25,1"
    assert score_text(tmp_path, submission, answers) == pytest.approx((0.5 + 1 + 1) / 3)


@pytest.mark.parametrize("examples", ["", "\n5,N", "\n101,N\n102,Y"])
def test_sample_of_examples_gets_every_test_row(init_format, examples):
    test = pd.DataFrame({"id": range(120, 100, -1), "x": 0.5})
    files = {"train": create_train(y=["N", "Y"]), "test": test, "sample": "ID,Status" + examples}
    lines = fill_sample(init_format(files, metric="accuracy"), [0.9] + [0.1] * 19).split()
    assert lines == ["ID,Status", "120,Y", *(f"{number},N" for number in range(119, 100, -1))]


@pytest.mark.parametrize(
    ("sample", "expected_row"),
    [("y,shop,id\n0,a,120", "19.0,b,101"), ("key,y\na x 120,0\nb x 119,0", "b x 101,19.0"), ("n,y\n1,0", "20,19.0")],
)
def test_sample_of_examples_keeps_its_kind_of_id(init_format, sample, expected_row):
    test = pd.DataFrame({"id": range(120, 100, -1), "x": 0.5, "shop": ["a", "b"] * 10})
    files = {"train": create_train(shop=["a", "b"], y=range(17)), "test": test, "sample": sample}
    assert fill_sample(init_format(files, metric="rmse"), range(20)).splitlines()[-1] == expected_row


@pytest.mark.parametrize("sample", ["key,y", "key,y\nunknown,0"])
def test_sample_of_examples_with_unknown_ids_is_refused(init_format, sample):
    test = pd.DataFrame({"id": range(120, 100, -1), "x": 0.5})
    with pytest.raises(FoldwiseError, match="do not show how to fill 'key'"):
        init_format({"train": create_train(y=range(17)), "test": test, "sample": sample}, metric="rmse")


def test_sample_of_top_rows_with_ranks_is_renumbered(init_format):
    train = create_train(search=np.arange(ROW_COUNT) // 3, item=range(20, 27), y=[0, 1, 0, 0]).drop(columns="id")
    test = "search,item,x\n70,20,0\n70,21,0\n70,22,0\n80,20,0"
    files = {"train": train, "test": test, "sample": "search,item,rank\n70,20,1\n70,21,2\n80,20,1"}
    submission = fill_sample(init_format(files, metric="mrr"), [1, 2, 3, 0])
    assert submission.split()[1:] == ["70,22,1", "70,21,2", "80,20,1"]


def test_target_with_a_placeholder_in_the_test_file_is_found(init_format):
    files = {
        "train": create_train(sold=[0, 1]),
        "test": "id,x,sold\n101,1,0\n102,2,0",
        "sample": "id,sold\n101,0\n102,0",
    }
    assert init_format(files, metric="auc").competition.spec.target == ["sold"]


def test_binary_columns_that_the_sample_lists_are_the_targets(init_format):
    files = {"train": create_train(card=[0, 1], loan=[0, 0, 1]), "test": TEST, "sample": "id,added\n101,card\n102,card"}
    assert fill_sample(init_format(files, metric="map@2"), [[0.1, 0.2], [0.4, 0.3]]).splitlines()[1] == "101,loan card"


def test_unnamed_id_column_stays_unnamed(init_format, tmp_path):
    train = create_train(y=range(17)).rename(columns={"id": ""})
    files = {"train": train, "test": TEST.removeprefix("id"), "sample": ",y\n102,0\n101,0"}
    submission = fill_sample(init_format(files, metric="mae"), [1, 2])
    assert submission == '"",y\n102,2.0\n101,1.0'
    assert score_text(tmp_path, submission, ",y\n101,1\n102,5") == 1.5


def test_sample_without_a_header_gets_none(init_format, tmp_path):
    init_format({"train": create_train(y=[2.5, 3.5]), "test": TEST, "sample": "102,0.5\n101,0.5"}, metric="rmse")
    workspace = Workspace(tmp_path / "work")
    workspace.add_model("mean", "constant")
    workspace.blend("mean")
    rows = pd.read_csv(tmp_path / "work/submissions/mean.csv", header=None).to_numpy()
    np.testing.assert_allclose(rows, [[102, 3], [101, 3]], atol=0.01)


def test_unreadable_label_file_is_named(init_format):
    with pytest.raises(FoldwiseError, match=r"train_labels\.csv is empty"):
        init_format({"train_values": create_train(), "train_labels": "", "test_values": TEST}, metric="auc")


def test_sample_with_a_row_for_several_test_rows_is_refused(init_format):
    files = {"train": create_train(y=[0, 1]), "test": TEST + "102,3", "sample": "id,y\n101,0\n102,0"}
    with pytest.raises(FoldwiseError, match="Aggregate train and test to one row for each 'id'"):
        init_format(files, metric="auc")


@pytest.mark.parametrize(("values", "classes"), [([0, 0, 1], ["0", "1"]), ([0, 1, 5], [])])
def test_gini_is_classification_only_for_a_binary_target(init_format, values, classes):
    train = create_train(y=values)
    competition = init_format({"train": train, "test": TEST}, metric="gini").competition
    assert competition.target.classes == classes
    if classes:
        score = competition.metric.compute_score(competition.target.values, train[["x"]].to_numpy())
        assert score == pytest.approx(2 * roc_auc_score(train["y"], train["x"]) - 1)


def test_numeric_metric_of_two_words_names_its_equivalent(init_format):
    with pytest.raises(FoldwiseError, match="pass --metric accuracy"):
        init_format({"train": create_train(y=["No", "Yes"]), "test": TEST}, metric="mae")


def test_binary_metric_selects_the_binary_outcome(init_format):
    files = {"train": create_train(trips=[0, 1, 2], repeater=list("ftt")), "test": TEST, "sample": "id,p\n101,0\n102,0"}
    assert init_format(files, metric="auc").competition.spec.target == ["repeater"]


def test_label_sets_become_binary_targets(init_format):
    train = create_train(tags=["haze o'hare", "haze", "", "road o'hare"])
    submission_format = init_format(
        {"train": train, "test": TEST, "sample": "id,tags\n101,a\n102,a"}, metric="f2_samples"
    )
    assert submission_format.competition.target.values[:4].tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 1, 1]]
    assert fill_sample(submission_format, [[0.9, 0.1, 0.9], [0.1, 0.9, 0.1]]) == "id,tags\n101,haze road\n102,o'hare"


@pytest.mark.parametrize(("tie", "expected_targets"), [([0, 0, 1], ["class"]), ([0, 1, 1], ["tie", "b", "a"])])
def test_one_hot_columns_become_one_target(init_format, tie, expected_targets):
    train = create_train(a=[1, 0, 0], b=[0, 1, 0], tie=tie)
    files = {"train": train, "test": TEST, "sample": "id,tie,b,a\n101,0.3,0.3,0.3\n102,0.3,0.3,0.3"}
    submission_format = init_format(files, metric="logloss")
    assert submission_format.competition.spec.target == expected_targets
    if expected_targets == ["class"]:
        assert fill_sample(submission_format, PROBABILITIES).split()[1] == "101,0.5,0.3,0.2"


def test_quantiles_in_a_joined_id_keep_their_leading_zero(init_format):
    rows = [f"{number}_{quantile},0" for number in (101, 102) for quantile in (0.1, 0.5, 0.9)]
    files = {"train": create_train(y=range(17)), "test": TEST, "sample": "\n".join(["id,y", *rows])}
    assert init_format(files, metric="pinball").competition.spec.quantiles == [0.1, 0.5, 0.9]


@pytest.mark.parametrize("date_format", ["%Y%m%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"])
def test_joined_id_spells_dates_as_the_sample_does(init_format, date_format):
    dates = pd.date_range("2020-01-01", periods=ROW_COUNT + 3)
    train = create_train(store=["a", "b"], date=dates[:ROW_COUNT], y=range(17)).drop(columns="id")
    test = pd.DataFrame({"store": "a", "date": dates[-2:], "x": 0.5})
    ids = [f"a_{date:{date_format}}" for date in dates[-3:]]
    sample = f"key,y\n{ids[2]},0\n{ids[1]},0"
    submission_format = init_format({"train": train, "test": test, "sample": sample}, metric="rmse")
    assert fill_sample(submission_format, [1, 2]).split()[1:] == [f"{ids[2]},2.0", f"{ids[1]},1.0"]
    inputs = pl.DataFrame({"store": ["a"], "date": ["2020-03-01"]})
    assert fill_sample(submission_format, [3], inputs).split()[1] == f"{ids[0]},3.0"


def test_unnamed_feature_and_label_files_are_found(init_format):
    train = create_train(z=range(7), y=list("abc"))
    files = {"f1": train[["id", "y"]], "f2": "id,x,z\n101,1,1\n102,2,2", "f3": train.drop(columns="y")}
    spec = init_format(files | {"SubmissionFormat": "id,y\n101,a\n102,a"}, metric="accuracy").competition.spec
    assert [path[-6:] for path in (spec.labels, spec.test, spec.train)] == ["f1.csv", "f2.csv", "f3.csv"]


def test_sample_of_another_stage_is_not_train_and_can_be_predicted(init_format, tmp_path):
    games = create_train(home=[11, 12, 13], away=[21, 22], win=[0, 1, 1, 0, 1]).drop(columns=["id", "x"])
    files = {"games": games, "teams": "team,name\n11,a", "submission1": "ID,Pred\n11_21,0.5\n12_22,0.5\n13_21,0.5"}
    files["submission2"] = "ID,Pred\n13_22,0.5"
    competition = init_format(files, metric="brier", sample="submission1.csv").competition
    source = open_file(tmp_path / "data" / "submission2.csv", competition)
    assert source.read_string_columns(["home", "away"]).rows() == [("13", "22")]
