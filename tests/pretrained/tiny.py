"""Tiny models of many architectures, and classes that tuning can learn to tell apart."""

import numpy as np
import torch

TOPICS = [f"topic{index}" for index in range(30)]
FILLERS = [f"filler{index}" for index in range(6)]
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
MAX_TOKENS = 12


def write_model(folder, model_type, dtype=torch.float32, **config):
    import transformers as hf

    if model_type == "resnet":
        config = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1]}
    elif model_type == "segformer":
        config = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
        config["sr_ratios"] = [1] * 4
    elif model_type in ("vit", "vit_mae", "dinov2"):
        config = SIZES | {"image_size": 16, "patch_size": 8}
    else:
        tokens = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *TOPICS, *FILLERS]
        vocab = {token: index for index, token in enumerate(tokens)}
        inputs = ["input_ids", "attention_mask"]
        tokenizer = hf.BertTokenizer(vocab, model_max_length=MAX_TOKENS, model_input_names=inputs)
        tokenizer.save_pretrained(folder)
        config = SIZES | {"vocab_size": len(tokens), "pad_token_id": 1} | config
    if "vocab_size" not in config:
        hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = hf.AutoModel.from_config(hf.AutoConfig.for_model(model_type, **config))
    model.to(dtype).save_pretrained(folder)
    return folder


def topic_texts(topics, n_each=8, seed=0):
    """A text is its class's word among fillers, which a tuned model learns to ignore."""
    rng = np.random.default_rng(seed)
    labels = list(topics) * n_each
    texts = [" ".join([label, *rng.choice(FILLERS, rng.integers(2, 5))]) for label in labels]
    return texts, labels
