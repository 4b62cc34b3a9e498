"""One table gives the same predictions from every kind of source."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from foldwise.prediction.handler import PredictionHandler
from foldwise.prediction.predictor import BatchPredictor

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 120, 30
CSV_DIALECTS = {
    "plain": {},
    "semicolons": {"sep": ";", "decimal": ","},
    "tabs": {"sep": "\t", "encoding": "utf-16", "na_rep": "NA"},
    "quoted": {"quoting": 1, "lineterminator": "\r\n", "encoding": "utf-8-sig", "na_rep": "null"},
}


def simulate_typed_table(rng):
    """Return a table with a column of each role, on all of which the target `y` depends."""
    row_count = TRAIN_ROW_COUNT + TEST_ROW_COUNT
    hours = pd.to_timedelta(rng.integers(0, 2000, row_count), "h")
    table = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "price": np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(0, 900, row_count).round(2)),
            "serial": rng.integers(10**8, 10**9, row_count),
            "member": rng.random(row_count) < 0.5,
            "zip": rng.choice(["01234", "02139", "90210"], row_count),
            "city": rng.choice(["Köln", "Zürich", "São Paulo", None], row_count),
            "when": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + hours,
        }
    )
    effects = [pd.factorize(table[name])[0] for name in ("member", "zip", "city")]
    return table.assign(y=sum(effects) + table.price.fillna(0) / 300 + table.when.dt.hour / 8 + table.serial / 1e9)


def respell_cells(table, rng):
    """Return `table` with its levels spelled as other programs would, at random."""

    def respell_values(cells, functions):
        return [cell if pd.isna(cell) else rng.choice(functions)(str(cell)) for cell in cells]

    return table.assign(
        member=respell_values(table.member, [str, str.upper, str.lower, lambda cell: str(int(cell == "True"))]),
        zip=respell_values(table.zip, [str, lambda cell: str(int(cell)), lambda cell: str(float(cell))]),
        city=respell_values(table.city, [str, str.upper, " {} ".format]),
    )


@pytest.mark.parametrize("seed", range(2))
def test_one_table_from_every_source_gives_identical_predictions(project, seed):
    rng = np.random.default_rng(seed)
    table = simulate_typed_table(rng)
    project.write_competition(table, TEST_ROW_COUNT, metric="rmse", validation={"scheme": "kfold", "folds": 2})
    project.write_recipe("parts", {"use": "time_parts"})
    project.write_model("m", "ridge", features="parts")
    rows = table[TRAIN_ROW_COUNT:].drop(columns="y").reset_index(drop=True)
    respelled_rows = respell_cells(rows, rng)
    narrow_rows = rows.astype({"zip": int, "price": "float32", "city": "category"})

    sources = {"pandas": rows, "respelled pandas": respelled_rows, "narrow pandas": narrow_rows}
    for name, frame in list(sources.items()):
        sources[f"{name} as polars"] = pl.from_pandas(frame)
        sources[f"{name} as Parquet"] = project.root / f"{name}.parquet"
        frame.to_parquet(sources[f"{name} as Parquet"])
    for name, options in CSV_DIALECTS.items():
        sources[name] = project.root / f"{name}.csv"
        respell_cells(rows, rng).to_csv(sources[name], index=False, **options)
    sources["reread"] = pd.read_csv(sources["plain"])

    expected = project.predict("m", project.root / "competition/test.csv")["y"].tolist()
    assert np.corrcoef(expected, table.y[TRAIN_ROW_COUNT:])[0, 1] > 0.9
    assert project.read_submission("m")["y"].astype(float).tolist() == pytest.approx(expected, rel=1e-5)
    for name, source in sources.items():
        assert project.predict("m", source)["y"].tolist() == expected, name
    handler = PredictionHandler(BatchPredictor(project.create_builder(), ["m"]))
    for frame in (rows, respelled_rows):
        request = json.loads(frame.assign(when=frame.when.map(pd.Timestamp.isoformat)).to_json(orient="records"))
        assert [result["m"]["values"]["y"] for result in handler.handle_request(request)] == pytest.approx(
            expected, 1e-7
        )
