"""Tiny, randomly initialized Chronos and TabICL models, saved by their own packages."""

from pathlib import Path

QUANTILE_LEVELS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]


def write_tiny_chronos(directory, seed=0, version="bolt"):
    """Save a Chronos-Bolt, or for `version="2"` a Chronos-2, that forecasts 64 periods. Return its directory."""
    import torch
    import transformers
    from chronos import Chronos2Model, chronos_bolt
    from chronos.chronos2.config import Chronos2CoreConfig

    torch.manual_seed(seed)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 2}
    settings = {"context_length": 256, "input_patch_size": 16, "input_patch_stride": 16, "use_reg_token": True}
    settings["quantiles"] = QUANTILE_LEVELS
    if version == "bolt":
        config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=0.5)
        config.chronos_config = settings | {"prediction_length": 64}
        config.chronos_pipeline_class, model_class = "ChronosBoltPipeline", chronos_bolt.ChronosBoltModelForForecasting
    else:
        config = Chronos2CoreConfig(**sizes, initializer_factor=0.5)
        config.chronos_config = settings | {"output_patch_size": 16, "max_output_patches": 4}
        config.chronos_pipeline_class, model_class = "Chronos2Pipeline", Chronos2Model
    model_class(config).save_pretrained(directory)
    return str(directory)


def write_tiny_tabicl(directory, seed=0):
    """Save a classifier for three classes and a regressor, under the published files' names. Return `directory`."""
    import torch
    from tabicl._model import TabICL

    torch.manual_seed(seed)
    Path(directory).mkdir(parents=True, exist_ok=True)
    config = {"embed_dim": 16, "col_num_blocks": 1, "col_nhead": 2, "col_num_inds": 4, "row_num_blocks": 1}
    config |= {"row_nhead": 2, "row_num_cls": 2, "icl_num_blocks": 1, "icl_nhead": 2, "num_quantiles": 99}
    for name, class_count in {"classifier": 3, "regressor": 0}.items():
        settings = config | {"max_classes": class_count, "zero_init": False}
        checkpoint = {"config": settings, "state_dict": TabICL(**settings).state_dict()}
        torch.save(checkpoint, Path(directory, f"tabicl-{name}-v2-20260212.ckpt"))
    return str(directory)
