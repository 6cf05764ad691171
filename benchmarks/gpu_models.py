"""Tiny Hugging Face models with random weights, to try `PretrainedEncoder` with no download."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.3,  # wider than the default, under which all rows embed nearly alike
}
IMAGE_SIZE = 16


def write_text_model(folder: Path, words: Iterable[str]) -> Path:
    """Write a BERT that knows these words."""
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    tokenizer.save_pretrained(folder)
    _write_weights(folder, BertModel, BertConfig(vocab_size=len(tokens), **_SIZES))
    return folder


def write_image_model(folder: Path) -> Path:
    """Write a masked autoencoder, which is a vision transformer that hides patches at random."""
    from transformers import ViTImageProcessor, ViTMAEConfig, ViTMAEModel

    ViTImageProcessor(size={"height": IMAGE_SIZE, "width": IMAGE_SIZE}).save_pretrained(folder)
    config = ViTMAEConfig(image_size=IMAGE_SIZE, patch_size=4, **_SIZES)
    _write_weights(folder, ViTMAEModel, config)
    return folder


def _write_weights(folder: Path, model_class: Callable[[Any], Any], config: Any) -> None:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model_class(config).save_pretrained(folder)
