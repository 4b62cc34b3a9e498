"""Tiny randomly initialized encoders, and simulated texts that they can learn from in a few updates."""

import string

import numpy as np
import pandas as pd

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SIGNAL_WORDS, NOISE_WORDS = ["awful", "poor", "fine", "great"], ["the", "film", "was", "plot", "very", "and"]
CHARACTERS = string.ascii_lowercase + string.digits + ".:;-"
VOCABULARY = [*SPECIAL_TOKENS, *SIGNAL_WORDS, *NOISE_WORDS, *CHARACTERS, *(f"##{symbol}" for symbol in CHARACTERS)]
TINY_PARAMS = {
    "learning_rate": 0.002,
    "head_rate_factor": 30,
    "embedding_rate_factor": 25,
    "epochs": 3,
    "batch_size": 16,
}


def save_tiny_encoder(directory, model_type="bert", layer_count=1, **settings):
    """Save a random encoder of `model_type`, and a tokenizer of `VOCABULARY`, in `directory`. Return it as a string."""
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32, "max_position_embeddings": 128}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(VOCABULARY), num_hidden_layers=layer_count, **sizes | settings
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocabulary, model_max_length=120).save_pretrained(directory)
    return str(directory)


def simulate_reviews(row_count=200, seed=0):
    """Return texts `review` with one of `SIGNAL_WORDS`, whose index decides the targets `y` and `v`."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(len(SIGNAL_WORDS), size=row_count)
    words = [[SIGNAL_WORDS[level]] * 3 + [*rng.choice(NOISE_WORDS, rng.integers(1, 5))] for level in levels]
    reviews = [" ".join(rng.permutation(row_words)) for row_words in words]
    values = (100 + 10 * levels + rng.normal(0, 2, row_count)).round(2)
    return pd.DataFrame({"id": range(row_count), "review": reviews, "y": (levels > 1).astype(int), "v": values})


def write_review_project(project, encoder_directory, frame=None, params=None, **settings):
    """Write a competition of `frame` with `settings`, and the transformer "m" with `params`, into `project`."""
    settings = {"columns": {"review": "text"}, "validation": {"folds": 2}} | settings
    project.write_competition(simulate_reviews() if frame is None else frame, 20, **settings)
    project.write_model("m", "transformer", params=TINY_PARAMS | {"folder": encoder_directory} | (params or {}))
    return project
