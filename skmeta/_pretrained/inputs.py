"""Reading texts and images from the containers and forms that users hold them in.

`PretrainedEncoder.transform` takes X apart with `items_of`, and converts each item with `as_text`
or `as_image`, whichever its model reads. Those take the row's number for their error messages.
"""

import hashlib
import os
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe

from skmeta._data.forms import is_missing


def items_of(X: Any) -> list[Any]:
    """Return the rows of a list, an array, a series or a table of one column."""
    if isinstance(X, str | os.PathLike) or _is_pil_image(X):
        raise ValueError("X must be a list of texts or images. For one, pass [X].")
    if is_into_dataframe(X) or (isinstance(X, np.ndarray) and X.ndim == 2):
        if X.shape[1] != 1:
            raise ValueError(
                f"X has {X.shape[1]} columns, but one column of texts or images is needed. Pick it "
                "with a ColumnTransformer. Flat images need their height and width."
            )
        X = np.asarray(X)[:, 0]
    return list(X)


def _is_pil_image(item: Any) -> bool:
    """Recognise a PIL image without importing PIL, which may not be installed."""
    return hasattr(item, "getbands")


def as_text(item: Any, row: int) -> str:
    """Return the item as a plain string. A missing value is the empty text."""
    if isinstance(item, str):
        return str(item)
    if np.ndim(item) == 0 and not _is_pil_image(item) and is_missing(item):
        return ""
    raise ValueError(f"This model reads texts, but row {row} is a {type(item).__name__}.")


def image_key(item: Any) -> str | tuple[Any, ...]:
    """Return a small, hashable value that is equal for equal paths, or for equal pixels."""
    if isinstance(item, str | os.PathLike):
        return os.fspath(item)
    pixels = np.asarray(item.convert("RGB") if _is_pil_image(item) else item)
    digest = hashlib.blake2b(pixels.tobytes(), digest_size=16).digest()
    return pixels.shape, pixels.dtype.str, digest


def as_image(item: Any, row: int) -> Any:
    """Return a path, a PIL image or an array of pixels as a PIL image in RGB."""
    from PIL import Image, ImageOps

    if isinstance(item, str | os.PathLike):
        with Image.open(item) as image:
            return ImageOps.exif_transpose(image).convert("RGB")  # turn a photo upright
    if isinstance(item, Image.Image):
        return item.convert("RGB")
    pixels = _as_bytes(_with_channels_last(np.asarray(item)))
    if pixels is None:
        raise ValueError(
            f"This model reads images, but row {row} is none. Give a PIL image, a file's path, or "
            "an array of pixels from 0 to 255, or as floats from 0 to 1."
        )
    return Image.fromarray(pixels).convert("RGB")


def _with_channels_last(pixels: np.ndarray) -> np.ndarray:
    """Arrange an image as PIL takes it: (height, width, channels), or (height, width) if grey."""
    # A last axis of more than 4 cannot be the channels.
    has_channels_first = pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] > 4
    if has_channels_first:
        pixels = pixels.transpose(1, 2, 0)
    has_one_channel = pixels.shape[2:] == (1,)
    return pixels[..., 0] if has_one_channel else pixels


def _as_bytes(pixels: np.ndarray) -> np.ndarray | None:
    """Convert pixels to uint8, or return None if they are not those of an image."""
    is_numeric = pixels.dtype.kind in "biuf"
    is_grey = pixels.ndim == 2
    is_rgb_or_rgba = pixels.shape[2:] in ((3,), (4,))
    if not (is_numeric and (is_grey or is_rgb_or_rgba)):
        return None
    is_on_unit_scale = pixels.dtype.kind in "bf" and pixels.max() <= 1
    if is_on_unit_scale:
        pixels = 255.0 * pixels
    if not (pixels.min() >= 0 and pixels.max() <= 255):
        return None
    return pixels.round().astype(np.uint8)
