"""Fine-tuning with the `Trainer` of transformers: random batches, each padded to its longest row."""

import tempfile
import time

import numpy as np
import torch
import transformers


class MeanPoolingModel(torch.nn.Module):
    """The encoder `name` without dropout, and a linear layer with `output_count` outputs on the mean of its tokens."""

    def __init__(self, name: str, output_count: int) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            name, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, output_count)
        torch.nn.init.normal_(self.head.weight, std=0.02)
        torch.nn.init.zeros_(self.head.bias)

    def forward(self, input_ids, attention_mask, token_type_ids, labels=None):
        states = self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state
        scores = self.head((states * attention_mask[:, :, None]).sum(1) / attention_mask.sum(1, keepdim=True))
        if labels is None:
            return {"logits": scores}
        if scores.shape[1] > 1:
            return {"loss": torch.nn.functional.cross_entropy(scores, labels), "logits": scores}
        return {"loss": torch.nn.functional.mse_loss(scores[:, 0], labels) / 2, "logits": scores}


def train_and_predict(
    params: dict, train_segments: list[list[str]], y: np.ndarray, valid_segments: list[list[str]], seed: int
) -> tuple[float, np.ndarray]:
    """Train with the `params` of a `transformer` model. Return the seconds of training alone, and the predictions."""
    transformers.utils.logging.disable_progress_bar()
    transformers.set_seed(seed)
    is_regression = y.dtype.kind == "f"
    mean, std = (y.mean(), y.std()) if is_regression else (0, 1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(params["model"])

    def create_dataset(segments: list[list[str]], **labels: list) -> list[dict]:
        encoded = tokenizer(*segments, truncation=True, max_length=params["max_length"], return_token_type_ids=True)
        columns = {**encoded, **labels}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    with tempfile.TemporaryDirectory() as output_directory:
        arguments = transformers.TrainingArguments(
            output_directory,
            num_train_epochs=params["epochs"],
            per_device_train_batch_size=params["batch_size"],
            learning_rate=params["learning_rate"],
            warmup_steps=params["warmup"],
            weight_decay=params["weight_decay"],
            seed=seed,
            use_cpu=params["device"] == "cpu",
            bf16=params["device"] == "gpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            MeanPoolingModel(params["model"], 1 if is_regression else int(y.max()) + 1),
            arguments,
            transformers.DataCollatorWithPadding(tokenizer),
            create_dataset(train_segments, labels=((y - mean) / std if is_regression else y).tolist()),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        start_time = time.perf_counter()
        trainer.train()
        duration = time.perf_counter() - start_time
        scores = trainer.predict(create_dataset(valid_segments)).predictions
    return duration, mean + std * scores if is_regression else torch.tensor(scores).softmax(1).numpy()
