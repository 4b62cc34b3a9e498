import pytest

from foldwise import FoldwiseError
from foldwise.scaffold.data_files import find_competition_files
from foldwise.scaffold.file_settings import infer_file_settings, open_competition_files

TRAIN, FEATURES, TEST = (
    "id,a,b,y\n1,1,1,0\n2,2,2,1\n3,3,3,0\n",
    "id,a,b\n1,1,1\n2,2,2\n3,3,3\n",
    "id,a,b\n8,1,1\n9,2,2\n",
)
LABELS, SAMPLE = "id,y\n3,0\n1,0\n2,1\n", "id,y\n8,0\n9,0\n"
VISITS = "day,shop,size,visits\n2020-01-01,a_1,1,5\n2020-01-02,a_2,1,6\n"


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / f"{name}.csv").write_text(text)


LAYOUTS = {
    "several named pairs": (
        {"trainperf": TRAIN, "testperf": TEST, "traininfo": "id,c,d,e\n1,1,1,1\n", "testinfo": "id,c,d,e\n8,1,1,1\n"},
        {"train": "trainperf", "test": "testperf"},
    ),
    "no names": ({"past": TRAIN, "future": TEST, "shops": "a,c\n1,1\n2,1\n"}, {"train": "past", "test": "future"}),
    "label file": (
        {"features_train": FEATURES, "labels_train": LABELS, "features_test": TEST},
        {"train": "features_train", "labels": "labels_train", "test": "features_test"},
    ),
    "label file without a telling name": (
        {"train": FEATURES, "results": LABELS, "test": TEST},
        {"train": "train", "labels": "results", "test": "test"},
    ),
    "labels by position, never the test's": (
        {"X_train": FEATURES, "y_train": "z\n0\n1\n0\n", "X_test": TEST, "y_test": "z\n0\n1\n"},
        {"train": "X_train", "labels": "y_train", "test": "X_test"},
    ),
    "names of the classes": (
        {"train": TRAIN, "test": TEST, "labels": "y,name\n0,a\n1,b\n"},
        {"train": "train", "test": "test"},
    ),
    "side table of the sample's length": ({"train": TRAIN, "shops": "id,a,c\n8,1,1\n9,1,1\n"}, {"train": "train"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_are_found_by_their_columns(tmp_path, layout):
    contents, expected = LAYOUTS[layout]
    write_files(tmp_path, contents | {"SampleSubmission": SAMPLE})
    files = find_competition_files(tmp_path, {})
    assert {role: path.stem for role, path in files.items()} == expected | {"sample": "SampleSubmission"}


def test_two_equally_good_training_files_raise(tmp_path):
    write_files(tmp_path, {"train_1": TRAIN, "train_2": TRAIN, "test": TEST, "sample_submission": SAMPLE})
    with pytest.raises(FoldwiseError, match=r"Cannot infer the train file.*'train_1.csv', 'train_2.csv'"):
        find_competition_files(tmp_path, {})


@pytest.mark.parametrize(
    ("sample", "id_format"),
    [
        ("id,visits\na_2_2020-02-01,0\na_1_2020-02-02,0\n", "{shop}_{day}"),
        ("id,visits\nrow|a_2|2020-02-01,0\nrow|a_1|2020-02-02,0\n", "row|{shop}|{day}"),
        ("shop,day,visits\na_2,2020-02-01,0\na_1,2020-02-02,0\na_1,2020-02-03,0\n", None),
    ],
)
def test_test_rows_are_split_from_the_samples_ids(tmp_path, sample, id_format):
    write_files(tmp_path, {"visit_data": VISITS, "shops": "shop,city\na_1,x\n", "sample_submission": sample})
    files = find_competition_files(tmp_path, {})
    settings = infer_file_settings(files, {})
    assert (files["train"].stem, files["test"]) == ("visit_data", files["sample"])
    assert (settings["id"], settings.get("submission", {}).get("id_format")) == (["shop", "day"], id_format)
    test_file = open_competition_files(files, settings)["test"]
    assert test_file.read_string_columns(test_file.column_names).rows()[:2] == [
        ("a_2", "2020-02-01"),
        ("a_1", "2020-02-02"),
    ]


def test_integer_id_parts_are_told_apart_by_their_values(tmp_path):
    train = "".join(f"{item},{week},{shop},1\n" for shop in (1, 2) for item in range(1, 6) for week in range(1, 9))
    sample = "".join(f"{shop}_{item}_{week},0\n" for shop in (1, 2) for item in range(1, 6) for week in (9, 10))
    write_files(tmp_path, {"train": "item,week,shop,y\n" + train, "sample_submission": "id,y\n" + sample})
    assert infer_file_settings(find_competition_files(tmp_path, {}), {})["submission"] == {
        "id_format": "{shop}_{item}_{week}"
    }
