"""Pretrained models from the Hugging Face hub, as transformers of raw texts and images."""
