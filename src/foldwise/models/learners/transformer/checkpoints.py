"""Saving a fit's progress, so that it resumes after its process is killed."""

import time
from pathlib import Path

import torch

from foldwise.models.learners.transformer.network import Network, TrainedWeights
from foldwise.models.learners.transformer.trainer import Trainer
from foldwise.storage.atomic import write_atomically
from foldwise.storage.pickles import dump_object, load_object


def train_with_checkpoints(trainer: Trainer, network: Network, path: Path, interval: float) -> TrainedWeights:
    """Finish training `network` with `trainer`, starting from the checkpoint at `path` if there is one.

    The state is saved there every `interval` seconds. At the end, the much smaller result replaces it, in case the
    process is killed while it predicts.
    """
    result_path = path.with_suffix(".result")
    if result_path.exists():
        return load_object(result_path)
    if path.exists():
        trainer.set_state(torch.load(path, "cpu", weights_only=True))
    last_save_time = time.monotonic()
    for _ in trainer.run_steps():
        if time.monotonic() - last_save_time >= interval:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                torch.save(trainer.get_state(), file)
            last_save_time = time.monotonic()
    weights = network.extract_weights()
    if path.exists():
        with write_atomically(result_path) as temporary_path, temporary_path.open("wb") as file:
            dump_object(weights, file)
        path.unlink(missing_ok=True)
    return weights
