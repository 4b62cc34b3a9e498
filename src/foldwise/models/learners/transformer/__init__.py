"""Fine-tuning a pretrained text encoder. Only `learner` and `settings` may be imported without PyTorch."""
