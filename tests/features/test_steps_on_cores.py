"""Steps that divide their columns among threads give the same outputs on any number of cores."""

import shutil

import numpy as np

from foldwise.utils import system_resources, threads

STEPS = [
    {"use": "fill"},
    {"use": "digits"},
    {"use": "arithmetic", "random": 4, "columns": "number"},
    {"use": "aggregate", "random": 4, "by": "category"},
    {"use": "scale", "method": "rank"},
    {"use": "bins", "suffix": "_bin"},
    {"use": "cross", "random": 3},
    {"use": "rare"},
    {"use": "count"},
    {"use": "cross_encode", "random": 4, "stats": ["mean", "std"]},
    {"use": "target_encode"},
]


def test_recipe_on_several_cores_equals_recipe_on_one(project, monkeypatch):
    monkeypatch.setattr(threads, "_MIN_PARALLEL_ITEM_SIZE", 1)
    project.write_competition().write_recipe("many", *STEPS)
    results = []
    for core_count in (1, 5):
        monkeypatch.setattr(system_resources, "_resource_limits", (core_count, 1e10))
        shutil.rmtree(project.root / ".cache/steps", ignore_errors=True)
        builder = project.create_builder()
        dataset = builder.datasets.get_dataset(
            builder.catalog.recipes.get_recipe("many"), builder.competition.folds.splits[0]
        )
        results.append({name: np.array(column.read(slice(None))) for name, column in dataset.columns.items()})
    assert list(results[0]) == list(results[1])
    assert len(results[0]) > 50
    np.testing.assert_equal(results[1], results[0])
