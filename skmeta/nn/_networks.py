"""Plain torch modules. The Gaussians over their weights live elsewhere."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


class MLP(nn.Sequential):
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
        super().__init__(*layers[:-1])


class ConvNet(nn.Sequential):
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
        height, width = (((side - 4) // 2 - 4) // 2 for side in image_shape[1:])
        super().__init__(
            *(nn.Flatten(), nn.Unflatten(1, tuple(image_shape))),
            *(nn.Conv2d(image_shape[0], 10, 5), nn.MaxPool2d(2), nn.ELU()),
            *(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ELU()),
            *(nn.Flatten(), nn.Linear(20 * height * width, 50), nn.ELU()),
            nn.Linear(50, n_classes),
        )
