"""Texts and images, in the containers that users hold them in."""

import hashlib
import os
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe

from skmeta._data.forms import is_missing


def items_of(X: Any) -> list[Any]:
    if isinstance(X, str | os.PathLike) or hasattr(X, "getbands"):
        raise ValueError("X must be a list of texts or images. For one, pass [X].")
    if is_into_dataframe(X) or (isinstance(X, np.ndarray) and X.ndim == 2):
        if X.shape[1] != 1:
            raise ValueError(
                f"X has {X.shape[1]} columns, but one column of texts or images is needed. Pick it "
                "with a ColumnTransformer. Flat images need their height and width."
            )
        X = np.asarray(X)[:, 0]
    return list(X)


def as_text(item: Any, row: int) -> str:
    if isinstance(item, str):
        return str(item)
    if np.ndim(item) == 0 and not hasattr(item, "getbands") and is_missing(item):
        return ""
    raise ValueError(f"This model reads texts, but row {row} is a {type(item).__name__}.")


def key_of(item: Any) -> Any:
    """Equal for equal texts, paths or images."""
    if isinstance(item, str | os.PathLike):
        return os.fspath(item)
    pixels = np.asarray(item.convert("RGB") if hasattr(item, "getbands") else item)
    return (
        pixels.shape,
        pixels.dtype.str,
        hashlib.blake2b(pixels.tobytes(), digest_size=16).digest(),
    )


def as_image(item: Any, row: int) -> Any:
    from PIL import Image, ImageOps

    if isinstance(item, str | os.PathLike):
        with Image.open(item) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    if isinstance(item, Image.Image):
        return item.convert("RGB")
    pixels = np.asarray(item)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype.kind in "biuf" and pixels.ndim > 1 and pixels.shape[2:] in ((), (3,), (4,)):
        if pixels.dtype.kind in "bf" and pixels.max() <= 1:
            pixels = 255.0 * pixels
        if pixels.min() >= 0 and pixels.max() <= 255:
            return Image.fromarray(pixels.round().astype(np.uint8)).convert("RGB")
    raise ValueError(
        f"This model reads images, but row {row} is none. Give a PIL image, a file's path, or an "
        "array of pixels from 0 to 255, or as floats from 0 to 1."
    )
