"""Pretrained models from the Hugging Face hub, as transformers of raw texts and images.

`encoder` has the public `PretrainedEncoder`. It reads users' rows with `inputs` and gets its model
from `hub`. The hub's libraries are an optional extra, so they are imported only inside the
functions that need them.
"""
