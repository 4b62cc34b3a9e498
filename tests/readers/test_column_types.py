import numpy as np
import pandas as pd
from reader_helpers import read_features


def test_infer_column_type_on_typical_columns_gives_their_roles(project):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": (rng.lognormal(10, 0.5, 3000)).round(-2).astype(int),
            "manager": rng.permutation(np.arange(10_000, 90_000))[rng.zipf(1.5, 3000) % 500],
            "shop_id": rng.integers(0, 50, 3000),
            "postal": [f"0{n}" for n in rng.integers(1000, 9999, 3000)],
            "review": [f"it was quite {n}" for n in range(3000)],
            "hour": 14102100 + rng.integers(0, 24, 3000),
        }
    )
    read_features(project, "t.csv", frame.assign(id=range(3000), y=rng.integers(0, 2, 3000)))
    roles = [column.role for column in project.create_builder().competition.table.features.values()]
    assert roles == ["number", "category", "category", "category", "text", "time"]


def test_identifiers_written_as_floats_in_test_match_train(project):
    project.write_file("competition/test.csv", "ID,Shop_ID\n8,7.0\n9,\n")
    read_features(project, "t.csv", "id,shop_id,y\n1,7,0\n2,30,1\n", test="test.csv")
    assert project.create_builder().competition.table.test_frame.values("shop_id").tolist() == [1, 0]


def test_spreadsheet_day_numbers_and_float_identifiers_are_converted(project):
    features = read_features(project, "t.csv", "id,sale_date,shop_id,y\n1,45322,7.0,0\n2,45323.25,,1\n")
    assert features["sale_date"].astype(str).tolist() == ["2024-01-31 00:00:00", "2024-02-01 06:00:00"]
    assert features["shop_id"][0] == "7"
