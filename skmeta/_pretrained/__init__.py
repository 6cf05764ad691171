"""Pretrained models from the Hugging Face hub, as transformers of raw texts and images.

`encoder` has the public `PretrainedEncoder`. It reads users' rows with `inputs`, gets its model
from `hub`, and cuts long texts with `windows`. `tuning` trains the model's top layers, which
`layers` runs apart from the lower ones. The hub's libraries are an optional extra, so they are
imported only inside the functions that need them.
"""
