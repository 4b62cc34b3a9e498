"""Random 70/30 splits of a competition's training file, in the directory layout of the arena."""

import json
from pathlib import Path

import pandas as pd


def write_random_split(source: Path, seed: int, output_directory: Path) -> Path:
    """Split the training file of the competition in `source` by `seed`. Write and return `output_directory`."""
    metadata = json.loads((source / "about.json").read_text())
    table = pd.read_csv(source / "data" / metadata["train"], dtype=str, keep_default_na=False)
    sample = pd.read_csv(source / "data" / metadata["sample"], dtype=str, keep_default_na=False)
    test = table.sample(frac=0.3, random_state=seed).sort_index()
    answers = test[sample.columns]
    (output_directory / "data").mkdir(parents=True)
    partitions = {
        "train": table.drop(test.index),
        "test": test.drop(columns=metadata["targets"]),
        "sample": answers.assign(**{name: sample[name][0] for name in metadata["targets"]}),
    }
    for name, partition in partitions.items():
        partition.to_csv(output_directory / "data" / metadata[name], index=False)
    answers.to_csv(output_directory / "answers.csv", index=False)
    (output_directory / "about.json").write_text(json.dumps(metadata))
    return output_directory
