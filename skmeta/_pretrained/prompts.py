"""The prefix that a model of texts needs when its embeddings serve as features.

Some models were trained with a *prompt* before every text. `hub` calls `needed_prompt` when it
loads a model, and ``PretrainedEncoder(prompt="auto")`` uses the answer.
"""

import re
from collections.abc import Mapping
from pathlib import Path

# The e5 models declare no prompt in their files. Their model card says to use "query: " for
# "embeddings as features". The "instruct" ones, which take a text without a prefix, do not match.
_E5_NAME = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_E5_PROMPT = "query: "
_DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")  # as in sentence-transformers


def needed_prompt(name: str, declared: Mapping[str, str], default_name: str | None) -> str | None:
    """Return the prompt to put before each text, or None to leave the texts to the model.

    `declared` has the model's own prompts by name, and `default_name` names the one that
    sentence-transformers adds by itself.
    """
    if default_name is not None:
        return None
    prompts = {key.lower(): prompt for key, prompt in declared.items() if prompt}
    if "classification" in prompts:
        return prompts["classification"]
    # A model with prompts for both queries and documents was trained on no bare text. One with
    # a prompt for queries alone reads other texts bare, and its prompt asks for a search.
    if "query" in prompts and any(key in prompts for key in _DOCUMENT_PROMPT_NAMES):
        return prompts["query"]
    if _E5_NAME.fullmatch(Path(name).name):
        return _E5_PROMPT
    return None
