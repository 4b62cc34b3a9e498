"""Aggregate `events.csv` for each row of `train.csv` with a peer: `aggregators.py PEER DIRECTORY STAT...`.

It prints the seconds spent loading and aggregating as JSON, and writes the features to `PEER.csv` in the directory.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd

FEATURETOOLS_PRIMITIVES = {"distinct": "num_unique", "since_last": "time_since_last"}
GETML_AGGREGATIONS = {"mean": "AVG", "std": "STDDEV", "distinct": "COUNT DISTINCT"}
ROW_STATS, CATEGORY_STATS = ("count", "since_last"), ("distinct", "mode")


def read_tables(directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    main = pd.read_csv(directory / "train.csv", parse_dates=["time"], engine="pyarrow")
    return main, pd.read_csv(directory / "events.csv", parse_dates=["time"], engine="pyarrow")


def run_featuretools(directory: Path, stats: list[str]) -> tuple[pd.DataFrame, float, float]:
    """Return the features, and the seconds spent building the entity set and in `calculate_feature_matrix`."""
    import featuretools as ft

    start_time = time.perf_counter()
    main, events = read_tables(directory)
    types = {name: "Categorical" if name.startswith("kind") else "Double" for name in events.columns[2:]}
    entities = ft.EntitySet()
    entities.add_dataframe(main[["customer"]].drop_duplicates(), "customers", index="customer")
    entities.add_dataframe(events, "events", index="event", make_index=True, time_index="time", logical_types=types)
    entities.add_relationship("customers", "customer", "events", "customer")
    load_time = time.perf_counter()

    primitives, features = ft.primitives.get_aggregation_primitives(), {}
    for stat in stats:
        names = [name for name in types if name.startswith("kind") == (stat in CATEGORY_STATS)]
        for name in {"count": ["event"], "since_last": ["time"]}.get(stat, names):
            primitive = primitives[FEATURETOOLS_PRIMITIVES.get(stat, stat)]
            primitive = primitive(unit="days") if stat == "since_last" else primitive()
            feature = ft.Feature(entities["events"].ww[name], parent_dataframe_name="customers", primitive=primitive)
            features[f"events_{stat}" if stat in ROW_STATS else f"events_{name}_{stat}"] = feature
    cutoffs = main[["customer", "time"]].rename(columns={"customer": "instance_id"})
    matrix = ft.calculate_feature_matrix(list(features.values()), entities, cutoffs, include_cutoff_time=False)
    return matrix.set_axis(list(features), axis=1), load_time - start_time, time.perf_counter() - load_time


def run_getml(directory: Path, stats: list[str]) -> tuple[pd.DataFrame, float, float]:
    """Return FastProp's features, and the seconds spent loading the engine and in `transform`. `fit` is not timed."""
    import getml

    home = directory / "getml"
    getml.engine.launch(allow_push_notifications=False, home_directory=str(home), launch_browser=False, quiet=True)
    try:
        getml.set_project("aggregation")
        start_time = time.perf_counter()
        frames = {}
        for name, table in zip(("main", "events"), read_tables(directory), strict=True):
            roles = {"join_key": ["customer"], "time_stamp": ["time"], "target": list(table.filter(["y"]))}
            roles |= {"numerical": list(table.filter(like="value")), "categorical": list(table.filter(like="kind"))}
            frames[name] = getml.DataFrame.from_pandas(table, name, roles)
        load_duration = time.perf_counter() - start_time

        model = getml.data.DataModel(frames["main"].to_placeholder("main"))
        model.add(frames["events"].to_placeholder("events"))
        # FastProp counts rows at the cut-off itself. The times are whole seconds.
        model.population.join(model.events, on="customer", time_stamps="time", horizon=0.5)
        aggregations = [GETML_AGGREGATIONS.get(stat, stat.upper()) for stat in stats if stat != "since_last"]
        learner = getml.feature_learning.FastProp(aggregations, loss_function="SquareLoss", num_features=10_000)
        pipeline = getml.Pipeline(data_model=model, feature_learners=[learner])
        pipeline.fit(frames["main"], {"events": frames["events"]}, check=False)
        start_time = time.perf_counter()
        matrix = pipeline.transform(frames["main"], {"events": frames["events"]})
        return pd.DataFrame(matrix), load_duration, time.perf_counter() - start_time
    finally:
        getml.engine.shutdown()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, data_directory = sys.argv[1], Path(sys.argv[2])
    table, *durations = {"featuretools": run_featuretools, "getml": run_getml}[peer](data_directory, sys.argv[3:])
    table.to_csv(data_directory / f"{peer}.csv", index=False)
    print("\n" + json.dumps(durations))
