"""One fit of the learner `transformer`, from texts and labels to predictors."""

import numpy as np
import xxhash

from foldwise.models.learner import Examples, Job, Predictor
from foldwise.models.learners.transformer.checkpoints import train_with_checkpoints
from foldwise.models.learners.transformer.network import Architecture, Network
from foldwise.models.learners.transformer.objectives import HeadObjective, create_objective
from foldwise.models.learners.transformer.predictor import FineTunedEncoder, HeadPredictor
from foldwise.models.learners.transformer.pretrained_encoder import load_encoder
from foldwise.models.learners.transformer.settings import TransformerSettings
from foldwise.models.learners.transformer.shard_runner import open_shard_runner
from foldwise.models.learners.transformer.trainer import Trainer
from foldwise.storage.keys import compute_key


def fine_tune_encoder(
    settings: TransformerSettings, train_sets: list[Examples], fit_contexts: list[Job]
) -> list[Predictor]:
    """Train one encoder with `settings`, and return a predictor for each head of `train_sets` and `fit_contexts`."""
    context = fit_contexts[0]
    weights = settings.fetch_weights(context.task)
    pretrained, segments = load_encoder(weights), train_sets[0].x.segments
    objective = create_objective(train_sets, fit_contexts)
    architecture = Architecture(settings.layers, settings.pooling, len(objective.initial_bias))
    with open_shard_runner(settings.device, context.threads, context.deadline) as runner:
        network = Network(pretrained, architecture, runner.device.name)
        trainer = Trainer(settings, network, segments, objective, runner, context.seed)
        if directory := context.checkpoint_directory:
            path = directory / f"{_compute_fit_digest(segments, objective, context.seed)}.checkpoint"
            trained = train_with_checkpoints(trainer, network, path, settings.checkpoint_interval)
        else:
            for _ in trainer.run_steps():
                pass
            trained = network.extract_weights()
    encoder = FineTunedEncoder(
        weights, architecture, trained, settings.max_length, settings.device, context.threads, context.deadline
    )
    width = context.output_count
    return [
        HeadPredictor(encoder, slice(index * width, (index + 1) * width), context.task, mean, std)
        for index, (mean, std) in enumerate(objective.target_moments)
    ]


def _compute_fit_digest(segments: list[list[str]], objective: HeadObjective, seed: int) -> str:
    """Return a hash that tells apart the fits of one run, which share their settings and their directory."""
    hasher = xxhash.xxh3_64(compute_key(segments, seed).encode())
    for array in (objective.targets, objective.weights, objective.initial_scores):
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()
