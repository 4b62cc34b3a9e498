import pytest

from foldwise import FoldwiseError
from foldwise.competition.partition_files import open_partition_files
from foldwise.competition.spec import CompetitionSpec

TRAIN = "city,week,a\nsj,1,10\nsj,2,20\niq,1,30\n"


def read_partition(tmp_path, partition, content, labels=None, **settings):
    (tmp_path / "rows.csv").write_text(content)
    (tmp_path / "labels.csv").write_text(labels or "")
    spec = CompetitionSpec.parse_settings({"train": "rows.csv", "target": "y", "metric": "mae"} | settings, "test")
    label_paths = [tmp_path / "labels.csv"] if labels else []
    (file,) = open_partition_files(spec, partition, {partition: [tmp_path / "rows.csv"]}, label_paths, None)
    return file.read_string_columns(file.column_names)


@pytest.mark.parametrize("settings", [{"id": ["city", "week"]}, {}])
def test_labels_in_another_order_are_joined_on_the_whole_id_without_other_outcomes(tmp_path, settings):
    labels = "week,city,y,outcome\n1,iq,3,0\n9,iq,9,0\n2.0,sj,2,0\n1,sj,1,0\n"
    table = read_partition(tmp_path, "train", TRAIN, labels, **settings)
    assert table.rows() == [("sj", "1", "10", "1"), ("sj", "2", "20", "2"), ("iq", "1", "30", "3")]


def test_labels_without_an_id_are_joined_by_position_including_blank_rows(tmp_path):
    table = read_partition(tmp_path, "train", "a,b\n1,1\n,\n3,3\n4,4\n", "y\n1\n2\n\n4\n")
    assert table.select("a", "y").rows() == [("1", "1"), ("", "2"), ("3", ""), ("4", "4")]


@pytest.mark.parametrize(
    ("train", "labels", "message"),
    [
        (TRAIN, "city,week,y\nsj,1,1\nsj,2,2\n", "rows.csv has the ids 'iq, 1', which labels.csv lacks"),
        (TRAIN, "city,week,y\nsj,1,1\nsj,2,2\niq,1,3\nsj,2,4\n", "labels.csv repeats the ids 'sj, 2'"),
        (TRAIN + "sj,1,40\n", "city,week,y\nsj,1,1\nsj,2,2\niq,1,3\n", "rows.csv repeats the ids 'sj, 1'"),
        (TRAIN, "y\n1\n2\n", "has 3 rows and labels.csv has 2"),
        (TRAIN, "key,y\nc,1\nb,2\na,3\n", "lacks the id column 'key'"),
    ],
)
def test_labels_that_do_not_match_one_to_one_raise(tmp_path, train, labels, message):
    with pytest.raises(FoldwiseError, match=message):
        read_partition(tmp_path, "train", train, labels, id=["city", "week"])


@pytest.mark.parametrize(("settings", "expected"), [({}, ["1", "", "3"]), ({"id": "a"}, ["1", "3"])])
def test_blank_test_row_is_kept_unless_rows_have_ids(tmp_path, settings, expected):
    assert read_partition(tmp_path, "test", "a,b\n1,1\n,\n3,3\n,\n", **settings)["a"].to_list() == expected


def test_competition_reads_labels_and_sample_rows_and_its_key_follows_the_labels(project):
    rows = [(shop, day) for shop in ("a_1", "a_2") for day in range(1, 6)]
    project.write_file("competition/rows.csv", "shop,day\n" + "".join(f"{shop},{day}\n" for shop, day in rows))
    project.write_file("competition/sample.csv", "id,y\na_2_7,0\na_1_6,0\n")
    files = {"train": "rows.csv", "labels": "labels.csv", "test": "sample.csv", "sample": "sample.csv"}
    settings = {"id": ["shop", "day"], "target": "y", "metric": "mae", "submission": {"id_format": "{shop}_{day}"}}
    project.write_file("competition/competition.toml", files | settings)
    keys = set()
    for factor in (1, 10):
        labels = "".join(f"{shop},{day},{day * factor}\n" for shop, day in reversed(rows))
        project.write_file("competition/labels.csv", "shop,day,y\n" + labels)
        competition = project.create_builder().competition
        assert competition.target.values.ravel().tolist() == [day * factor for _, day in rows]
        keys.add(competition.key)
    assert len(keys) == 2
    assert competition.table.test_frame.to_polars().select("shop", "day").rows() == [("a_2", 7), ("a_1", 6)]
