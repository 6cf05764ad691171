"""Reading texts and images from the containers and forms that users hold them in.

`PretrainedEncoder` takes X apart with `rows_of`. Each `Row` converts its item with `as_text` or
`as_image`, whichever the model reads. Those take the row's number for their error messages.
"""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe

from skmeta._data.forms import is_missing

# A job that is shorter than this shows no progress bar.
QUIET_SECONDS = 2
_WHITE = 255
_WHITE_IN_16_BITS = 65535
# A drawing whose darkest part is lighter than this could hardly be seen on white.
_PALE = 224


@dataclass(frozen=True)
class Row:
    """A text or an image. Rows are equal if the model would get the same from both."""

    key: Any  # the text, or the `image_key`
    item: Any = field(compare=False)  # as the user gave it, so an image may still be on disk
    number: int | str = field(compare=False)  # for error messages
    is_image: bool = field(compare=False)

    @classmethod
    def of(cls, item: Any, number: int | str, is_image: bool) -> "Row":
        key = image_key(item, number) if is_image else as_text(item, number)
        return cls(key, item, number, is_image)

    @property
    def length(self) -> int:
        """What to sort by, as a batch of texts of like lengths needs little padding."""
        return 0 if self.is_image else len(self.key)

    def read(self) -> Any:
        """Return the text, or the PIL image."""
        return as_image(self.item, self.number) if self.is_image else self.key


def rows_of(X: Any, are_images: bool) -> list[Row]:
    """Check the rows of X, and return them."""
    items = _items_of(X)
    if not items:
        raise ValueError("X has no rows. Pass at least one text or image.")
    return [Row.of(item, number, are_images) for number, item in enumerate(items)]


def _items_of(X: Any) -> list[Any]:
    """Return the rows of a list, an array, a series or a table of one column."""
    if isinstance(X, str | os.PathLike) or _is_pil_image(X):
        raise ValueError("X must be a list of texts or images. For a single one, pass [X].")
    if is_into_dataframe(X) or (isinstance(X, np.ndarray) and X.ndim == 2):
        if X.shape[1] != 1:
            raise ValueError(
                f"X has {X.shape[1]} columns, but one column of texts or images is needed. Pick "
                "that column with a ColumnTransformer. If each row is a flattened image, reshape X "
                "to (n_rows, height, width)."
            )
        X = np.asarray(X)[:, 0]
    return list(X)


def _is_pil_image(item: Any) -> bool:
    """Recognise a PIL image without importing PIL, which may not be installed."""
    return hasattr(item, "getbands")


def as_text(item: Any, row: int | str) -> str:
    """Return the item as a plain string. A missing value is the empty text."""
    if isinstance(item, str):
        return str(item)
    if np.ndim(item) == 0 and not _is_pil_image(item) and is_missing(item):
        return ""
    raise ValueError(
        f"This model reads texts, but row {row} is a {type(item).__name__}. Pass strings, or use a "
        "model that reads this kind of input."
    )


def image_key(item: Any, row: int | str) -> str | tuple[Any, ...]:
    """Return a small, hashable value that is equal for equal paths, or for equal pictures."""
    if isinstance(item, str | os.PathLike):
        return os.fspath(item)
    # The picture as the model gets it, since equal pixels may differ in palette or orientation.
    image = as_image(item, row)
    return image.size, hashlib.blake2b(image.tobytes(), digest_size=16).digest()


def as_image(item: Any, row: int | str) -> Any:
    """Return a path, a PIL image or an array of pixels as an upright PIL image in 8-bit RGB."""
    from PIL import Image, ImageOps

    if isinstance(item, str | os.PathLike):
        with Image.open(item) as opened:
            return as_image(opened, row)
    if not isinstance(item, Image.Image):
        return _opaque(_from_pixels(_with_channels_last(np.asarray(item)), row))
    image = ImageOps.exif_transpose(item)  # a copy, turned upright
    is_deep = image.mode.startswith(("I", "F"))  # PIL's own conversion would clip these at 255
    return _opaque(_from_deep_image(image, row) if is_deep else image)


def _from_deep_image(image: Any, row: int | str) -> Any:
    """Convert a grey PIL image of 16 or 32 bits to one of 8."""
    from PIL import Image

    pixels = np.asarray(image)
    # PIL opens some files of 16 bits as integers of 32.
    if image.mode == "I" and pixels.min() >= 0 and pixels.max() <= _WHITE_IN_16_BITS:
        pixels = pixels.astype(np.uint16)
    grey = _from_pixels(pixels, row)
    if "transparency" in image.info:  # the one grey level that stands for the ground
        grey.putalpha(Image.fromarray(pixels != image.info["transparency"]))
    return grey


def _opaque(image: Any) -> Any:
    """Return a PIL image in RGB. What is transparent becomes white, or black behind pale ink."""
    from PIL import Image

    if not image.has_transparency_data:
        return image.convert("RGB")
    # "La" has its grey multiplied by its alpha, and PIL converts it to nothing but "LA".
    drawing = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    grey, alpha = np.moveaxis(np.asarray(drawing.convert("LA")), -1, 0)
    ink = grey[alpha > alpha.max() // 2]
    is_pale = ink.size > 0 and ink.min() > _PALE
    ground = Image.new("RGBA", drawing.size, "black" if is_pale else "white")
    return Image.alpha_composite(ground, drawing).convert("RGB")


def _from_pixels(pixels: np.ndarray, row: int | str) -> Any:
    from PIL import Image

    in_bytes = _as_bytes(pixels)
    if in_bytes is None:
        raise ValueError(
            f"This model reads images, but row {row} is not an image. Pass a PIL image, a file's "
            "path, or an array. Pixels go from 0 to 255, as uint16 from 0 to 65,535, or as floats "
            "from 0 to 1."
        )
    return Image.fromarray(in_bytes)


def _with_channels_last(pixels: np.ndarray) -> np.ndarray:
    """Arrange an image as PIL takes it: (height, width, channels), or (height, width) if grey."""
    # An axis of more than 4 cannot be the channels.
    has_channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]
    if has_channels_first:
        pixels = pixels.transpose(1, 2, 0)
    has_one_channel = pixels.shape[2:] == (1,)
    return pixels[..., 0] if has_one_channel else pixels


def _as_bytes(pixels: np.ndarray) -> np.ndarray | None:
    """Convert pixels to uint8, or return None if they are not those of an image."""
    is_numeric = pixels.dtype.kind in "biuf"
    is_grey = pixels.ndim == 2
    has_channels = pixels.shape[2:] in ((2,), (3,), (4,))  # grey and alpha, RGB, or RGBA
    if not (is_numeric and pixels.size and (is_grey or has_channels)):
        return None
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        pixels = float(_WHITE) * pixels
    # Values of 8 bits that are merely stored in 16 stay as they are, or they would all be black.
    elif pixels.dtype.type is np.uint16 and pixels.max() > _WHITE:
        pixels = pixels * (_WHITE / _WHITE_IN_16_BITS)
    if not (pixels.min() >= 0 and pixels.max() <= _WHITE):
        return None
    return pixels.round().astype(np.uint8)
