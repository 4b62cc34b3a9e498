import pytest
from step_helpers import assert_close

from foldwise import FoldwiseError

SALES_CSV = "shop,price\ns1,2\ns1,4\n"


def test_join_with_unique_keys_adds_columns_and_tracks_file_changes(project, build_dataset, frame):
    step = {"use": "join", "file": "shops.csv", "on": "shop"}
    project.write_file("competition/shops.csv", "shop,town,size\ns1,Oslo,3\ns2,Bern,4\n")
    assert_close(build_dataset(step)["shops_size"], frame["shop"].map({"s1": 3, "s2": 4}))
    project.write_file("competition/shops.csv", "shop,size\ns1,30\n")
    assert_close(build_dataset(step)["shops_size"], frame["shop"].map({"s1": 30}))


def test_join_with_stats_aggregates_repeated_keys(project, build_dataset, frame):
    project.write_file("competition/sales.csv", SALES_CSV)
    dataset = build_dataset({"use": "join", "file": "sales.csv", "on": "shop", "stats": ["count", "mean"]})
    assert_close(dataset["sales_count"], 2 * (frame["shop"] == "s1"))
    assert_close(dataset["sales_price_mean"], frame["shop"].map({"s1": 3}))


def test_join_with_repeated_keys_and_no_stats_raises(project, build_dataset):
    project.write_file("competition/sales.csv", SALES_CSV)
    with pytest.raises(FoldwiseError, match="several rows for the keys 's1'"):
        build_dataset({"use": "join", "file": "sales.csv", "on": "shop"})


def test_join_on_the_id_needs_no_role_and_adds_no_id_feature(project, build_dataset):
    project.write_file("competition/sales.csv", "id,price\n1001,2\n")
    dataset = build_dataset({"use": "join", "file": "sales.csv", "on": "id"})
    assert dataset["sales_price"].dropna().to_dict() == {1: 2}
    assert "id" not in dataset
