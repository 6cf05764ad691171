"""The default networks, and two for images that users can pass as ``module=``.

They are plain torch modules: the learners keep the Gaussians over their weights. A saved prior
holds those weights as one flat vector, so the order of the layers must stay as it is.
"""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import nn

from skmeta._runtime.arrays import Array, library_of


class _Sliceable(nn.Sequential):
    """A slice, such as ``network[:-1]``, is a plain `Sequential` of the same layers.

    torch would pass those layers to the subclass's constructor, which takes sizes.
    """

    def __getitem__(self, index: slice | int) -> Any:
        if isinstance(index, slice):
            return nn.Sequential(OrderedDict(list(self._modules.items())[index]))
        return super().__getitem__(index)


class MLP(_Sliceable):
    """A multi-layer perceptron with ELU activations. It flattens each row first.

    Parameters
    ----------
    n_features : int
        Numbers in one row.
    n_classes : int
        Logits per row.
    hidden_layer_sizes : sequence of int, default=(64,)
        Units in each hidden layer. Empty gives logistic regression.

    Examples
    --------
    The paper's network for shuffled pixels:

    >>> from skmeta.nn import MLP
    >>> sum(p.numel() for p in MLP(784, 10, (400, 400, 400)).parameters())
    638810
    """

    def __init__(
        self, n_features: int, n_classes: int, hidden_layer_sizes: Sequence[int] = (64,)
    ) -> None:
        layers: list[nn.Module] = [nn.Flatten()]
        for n_in, n_out in pairwise([n_features, *hidden_layer_sizes, n_classes]):
            layers += [nn.Linear(n_in, n_out), nn.ELU()]
        super().__init__(*layers[:-1])  # no activation after the logits


class SkipMLP(nn.Module):
    """The default network for ``adapt_layers="last"``: its last layer also sees the row itself.

    So a linear mixed model is a special case. It has GELU activations, and flattens each row first.

    Parameters
    ----------
    n_features : int
        Numbers in one row.
    n_classes : int
        Logits per row.
    hidden_layer_sizes : sequence of int, default=(64,)
        Units in each hidden layer. Empty gives logistic regression.

    Examples
    --------
    >>> from skmeta.nn import SkipMLP
    >>> SkipMLP(10, 2).last
    Linear(in_features=74, out_features=2, bias=True)
    """

    def __init__(
        self, n_features: int, n_classes: int, hidden_layer_sizes: Sequence[int] = (64,)
    ) -> None:
        super().__init__()
        self.hidden = nn.Sequential()
        for n_in, n_out in pairwise([n_features, *hidden_layer_sizes]):
            self.hidden.extend([nn.Linear(n_in, n_out), nn.GELU()])
        n_hidden_features = hidden_layer_sizes[-1] if len(hidden_layer_sizes) else 0
        self.last = nn.Linear(n_hidden_features + n_features, n_classes)

    def forward(self, X: Array) -> Array:
        """Compute the logits for a batch of rows."""
        if X.ndim > 2:
            X = X.flatten(1)
        if len(self.hidden) == 0:
            return self.last(X)
        return self.last(library_of(X).concatenate([self.hidden(X), X], axis=1))


class ConvNet(_Sliceable):
    """The paper's network for permuted labels. It takes images or their flat rows.

    Two 5x5 convolutions of 10 and 20 filters, each followed by 2x2 max pooling and ELU,
    then 50 hidden units.

    Parameters
    ----------
    n_classes : int, default=10
        Logits per image.
    image_shape : (channels, height, width), default=(1, 28, 28)
        Height and width must be at least 16.

    Examples
    --------
    >>> from skmeta.nn import ConvNet
    >>> sum(p.numel() for p in ConvNet().parameters())
    21840
    """

    def __init__(self, n_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28)) -> None:
        if len(image_shape) != 3 or min(image_shape[1:]) < 16:
            raise ValueError(
                "image_shape must be (channels, height, width), with sides of at least 16; "
                f"got {image_shape}."
            )
        # Each of the two convolutions takes 4 off a side, and the pooling after it halves the rest.
        height, width = (((side - 4) // 2 - 4) // 2 for side in image_shape[1:])
        super().__init__(
            nn.Flatten(),
            nn.Unflatten(1, tuple(image_shape)),
            nn.Conv2d(image_shape[0], 10, kernel_size=5),
            nn.MaxPool2d(2),
            nn.ELU(),
            nn.Conv2d(10, 20, kernel_size=5),
            nn.MaxPool2d(2),
            nn.ELU(),
            nn.Flatten(),
            nn.Linear(20 * height * width, 50),
            nn.ELU(),
            nn.Linear(50, n_classes),
        )


class Conv4(_Sliceable):
    """The usual network for few-shot images. It takes images or their flat rows.

    Four blocks of a 3x3 convolution, 2x2 max pooling, batch norm and ReLU, with 32, 64, 64 and 64
    filters, and then 128 features. Pooling stops once a side is 3 or less.

    Parameters
    ----------
    n_classes : int, default=5
        Logits per image. It does not matter with ``shared_classes=False``.
    image_shape : (channels, height, width), default=(1, 28, 28)
        The shape of one image.

    Examples
    --------
    >>> import torch
    >>> from skmeta.nn import Conv4
    >>> Conv4()(torch.zeros(7, 1, 28, 28)).shape
    torch.Size([7, 5])
    """

    def __init__(self, n_classes: int = 5, image_shape: Sequence[int] = (1, 28, 28)) -> None:
        if len(image_shape) != 3:
            raise ValueError(f"image_shape must be (channels, height, width); got {image_shape}.")
        channels, height, width = image_shape
        layers: list[nn.Module] = [nn.Flatten(), nn.Unflatten(1, tuple(image_shape))]
        for n_in, n_out in pairwise([channels, 32, 64, 64, 64]):
            layers.append(nn.Conv2d(n_in, n_out, kernel_size=3, padding=1, bias=False))
            if min(height, width) > 3:
                layers.append(nn.MaxPool2d(2))
                height, width = height // 2, width // 2
            layers += [nn.BatchNorm2d(n_out), nn.ReLU()]
        layers += [nn.Flatten(), nn.Linear(64 * height * width, 128), nn.Linear(128, n_classes)]
        super().__init__(*layers)
