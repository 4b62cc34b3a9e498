"""The settings that `init` infers, from tiny tables."""

import numpy as np
import pandas as pd
import pytest

from foldwise import FoldwiseError, Workspace
from foldwise.config.toml_files import read_toml
from foldwise.scaffold.inference import infer_settings

GRID = pd.DataFrame([(store, item) for store in (1, 2, 3) for item in (1, 2, 3)], columns=["store", "item"])
ROWS = GRID.assign(id=range(100, 109), x=np.linspace(0, 1, 9))
TRAIN = pd.concat([ROWS] * 5, ignore_index=True).assign(y=np.arange(45) / 7)
FLAGS = np.arange(45) % 3 == 0
IDS = ROWS[["id"]]


def write_files(directory, train, test, sample):
    files = {role: directory / f"{role}.csv" for role in ("train", "test", "sample")}
    for path, frame in zip(files.values(), (train, test, sample), strict=True):
        frame.to_csv(path, index=False)
    return files


def infer_from_frames(directory, sample, train=TRAIN, test=ROWS, **overrides):
    files = write_files(directory, train, test, sample)
    return infer_settings(files, overrides | {role: str(path) for role, path in files.items()})


def join_ids(template, name="ID", rows=ROWS):
    return pd.DataFrame({name: [template.format(**row) for row in rows.to_dict("records")]})


def repeat_ids(name, outputs):
    return IDS.merge(pd.DataFrame({name: outputs}), how="cross")


@pytest.mark.parametrize(
    ("sample", "expected_id", "expected_format"),
    [
        (GRID, ["store", "item"], None),
        (ROWS[["store", "id"]], "id", None),
        (IDS.rename(columns={"id": "Key"})[::-1], "id", None),
        (join_ids("{item}_{store}"), ["item", "store"], "{item}_{store}"),
        (join_ids("S{store:02}-{item}_x"), ["store", "item"], "S{store}-{item}_x"),
        (join_ids("{store}_{item}", "store_item", ROWS[::-1]), ["store", "item"], "{store}_{item}"),
        (join_ids("test_{id}"), "id", "test_{id}"),
    ],
)
def test_infer_settings_finds_id_and_its_format(tmp_path, sample, expected_id, expected_format):
    settings = infer_from_frames(tmp_path, sample.assign(y=0), metric="rmse")
    assert (settings["id"], settings.get("submission", {}).get("id_format")) == (expected_id, expected_format)


def test_infer_settings_with_interchangeable_id_parts_asks(tmp_path):
    with pytest.raises(FoldwiseError, match=r"--set 'submission\.id_format="):
        infer_from_frames(tmp_path, join_ids("{store}_{item}", rows=ROWS[::-1]).assign(y=0), metric="rmse")


@pytest.mark.parametrize(
    ("sample", "train", "overrides", "expected"),
    [
        (
            IDS.assign(predict_0=0.5, predict_1=0.5),
            TRAIN.assign(won=FLAGS.astype(int)),
            {},
            {"target": "won", "metric": "logloss"},
        ),
        (IDS.assign(y_q95=0, y_q05=0), TRAIN, {}, {"target": "y", "quantiles": [0.05, 0.95], "metric": "pinball"}),
        (repeat_ids("q", [0.1, 0.9]).assign(y=0), TRAIN, {"metric": "pinball"}, {"id": "id", "quantiles": [0.1, 0.9]}),
        (
            pd.concat([join_ids("{id}_y"), join_ids("{id}_z")]).assign(value=0),
            TRAIN.assign(z=TRAIN["y"] ** 2),
            {},
            {"target": ["y", "z"], "submission": {"id_format": "{id}_{output}"}, "metric": "rmse"},
        ),
        (
            IDS.assign(risk=0),
            TRAIN.rename(columns={"y": "efs_time"}).assign(efs=FLAGS.astype(int)),
            {},
            {"target": "efs_time", "event": "efs", "metric": "concordance"},
        ),
        (ROWS[["store", "id"]], TRAIN, {}, {"query": "store", "metric": "ndcg@10"}),
        (pd.DataFrame({"store": [1, 2, 3], "item": "1 2 3"}), TRAIN, {"metric": "map@3"}, {"query": "store"}),
        (IDS.assign(y=[0, 1, 1] * 3), TRAIN.assign(y=np.where(FLAGS, "Yes", "No")), {}, {"metric": "accuracy"}),
    ],
)
def test_infer_settings_reads_problem_from_sample(tmp_path, sample, train, overrides, expected):
    settings = infer_from_frames(tmp_path, sample, train, **overrides)
    assert {key: settings.get(key) for key in expected} == expected


def test_infer_settings_with_ranking_metric_finds_query_by_name(tmp_path):
    train, test = (frame.rename(columns={"store": "srch_id"}) for frame in (TRAIN, ROWS))
    assert infer_from_frames(tmp_path, IDS.assign(y=0), train, test, metric="ndcg@5")["query"] == "srch_id"


def test_infer_settings_with_sample_of_zeros_asks_for_metric(tmp_path):
    with pytest.raises(FoldwiseError, match="--metric auc"):
        infer_from_frames(tmp_path, IDS.assign(y=0), TRAIN.assign(y=FLAGS.astype(int)))


def init_binary_workspace(directory, labels, sample, metric):
    write_files(directory, TRAIN.assign(y=np.where(FLAGS, *labels)), ROWS, IDS.assign(**sample))
    Workspace.init(directory / "work", directory, metric=metric, validation={"scheme": "kfold", "folds": 2})
    return read_toml(directory / "work/competition/competition.toml", "").get("classes")


@pytest.mark.parametrize(
    ("labels", "sample", "metric", "expected"),
    [
        (("Fraud", "Not Fraud"), {"y": 0.5}, "auc", ["Not Fraud", "Fraud"]),
        (("cat", "dog"), {"y": 0.3333}, "auc", ["dog", "cat"]),
        (("cat", "dog"), {"is_cat": 0.5}, "auc", ["dog", "cat"]),
        (("cat", "dog"), {"y": "dog"}, "accuracy", None),
        ((1, 0), {"y": 0.5}, "auc", None),
    ],
)
def test_init_writes_classes_with_positive_one_last(tmp_path, labels, sample, metric, expected):
    assert init_binary_workspace(tmp_path, labels, sample, metric) == expected


@pytest.mark.parametrize(("value", "metric"), [(0.5, "auc"), ("dog", "f1"), (0, "accuracy")])
def test_init_with_ambiguous_positive_class_names_both_flags(tmp_path, value, metric):
    with pytest.raises(FoldwiseError, match=r"""--set 'classes=\["dog", "cat"\]' if it is 'cat'"""):
        init_binary_workspace(tmp_path, ("cat", "dog"), {"y": value}, metric)


SAMPLE_NAMES = [f"GSM{index}" for index in range(30)]
EXPRESSION = pd.DataFrame({"g1": np.arange(30) / 7, "g2": np.arange(30) / 9, "label": ["tumor", "normal"] * 15})


def infer_without_sample(directory, frames, **overrides):
    files = {role: directory / f"{role}.csv" for role in frames}
    for role, frame in frames.items():
        frame.to_csv(files[role], index=False)
    return infer_settings(files, overrides | {role: str(path) for role, path in files.items()})


@pytest.mark.parametrize(
    ("first_cells", "expected_id"),
    [
        (SAMPLE_NAMES, "first"),
        ([*SAMPLE_NAMES[:-1], "GSM0"], None),
        ([*SAMPLE_NAMES[:-1], ""], None),
        ([f"week{index + 1}" for index in range(30)], None),
        (["A" * (index + 1) for index in range(30)], None),
        (np.arange(30) / 11, None),
    ],
    ids=["codes", "shared_with_test", "blank_in_test", "periods", "sequences", "measurements"],
)
def test_first_column_of_unique_codes_is_the_id_without_a_sample(tmp_path, first_cells, expected_id):
    table = pd.DataFrame({"first": first_cells}).join(EXPRESSION)
    settings = infer_without_sample(tmp_path, {"train": table[:24], "test": table[24:].drop(columns="label")})
    assert settings["id"] == expected_id


@pytest.mark.parametrize(
    ("first_name", "has_label_row", "has_label_file", "overrides"),
    [
        ("name", True, False, {}),
        ("name", True, False, {"target": "label"}),
        ("name", False, True, {}),
        ("gene", False, False, {}),
    ],
)
def test_error_for_a_transposed_table_says_to_transpose_it(
    tmp_path, first_name, has_label_row, has_label_file, overrides
):
    table = EXPRESSION.set_axis(SAMPLE_NAMES)
    frames = {"train": table.iloc[:, : 2 + has_label_row].T.reset_index(names=first_name)}
    if has_label_file:
        frames["labels"] = table[["label"]].reset_index(names="sample")
    with pytest.raises(FoldwiseError, match=r"If each column of train\.csv is a sample, transpose it"):
        infer_without_sample(tmp_path, frames, **overrides)


def test_error_for_an_ordinary_table_has_no_transposition_hint(tmp_path):
    train = pd.DataFrame({"first": SAMPLE_NAMES}).join(EXPRESSION)
    with pytest.raises(FoldwiseError, match="has no column 'outcome'") as error:
        infer_without_sample(tmp_path, {"train": train}, target="outcome")
    assert "transpose" not in str(error.value)
