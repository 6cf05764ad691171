"""The two fixed layers through which the default network reads a table's standardised columns.

`Columns` comes first, and feeds both the linear part and the hidden layers. `Ramps` comes before
the hidden layers alone, and keeps them from extrapolating. `_training/columns.py` fits both. Saved
priors hold them, so their buffers' names and the constants below are part of the saved format.
"""

from torch import Tensor, nn

from skmeta._runtime.arrays import Array, clipped, columns_of, library_of

# A ramp rises by this much, centred on 0. A column has many ramps, so each is kept small.
_RAMP_HEIGHT = 1.5
# The hidden layers see a column itself only up to this many standard deviations.
_INPUT_LIMIT = 3.0


class Columns(nn.Module):
    """Takes the logarithm of some columns, and lets each go on only as far as it is trusted.

    Parameters
    ----------
    logged : Tensor of shape (n_logged,)
        The indices of the columns that become ``(log(max(x - origin, floor)) - center) / scale``.
    logarithms : Tensor of shape (4, n_logged)
        Their origins, floors, centers and scales.
    limited : Tensor of shape (n_limited,)
        The indices of the columns that do not simply go on beyond the range of training.
    ends : Tensor of shape (2, n_limited)
        About the lowest and the highest value that training saw, after any logarithm.
    trust : Tensor of shape (2, n_limited)
        Beyond each end, a column's distance from that end is multiplied by this.
    """

    logged: Tensor
    logarithms: Tensor
    limited: Tensor
    ends: Tensor
    trust: Tensor

    def __init__(
        self, logged: Tensor, logarithms: Tensor, *, limited: Tensor, ends: Tensor, trust: Tensor
    ) -> None:
        super().__init__()
        self.register_buffer("logged", logged)
        self.register_buffer("logarithms", logarithms)
        self.register_buffer("limited", limited)
        self.register_buffer("ends", ends)
        self.register_buffer("trust", trust)

    def forward(self, X: Array) -> Array:
        library = library_of(X)
        X = X * 1  # a copy
        if len(self.logged):
            origins, floors, centers, scales = self.logarithms
            logs = library.log(library.maximum(columns_of(X, self.logged) - origins, floors))
            X[:, self.logged] = (logs - centers) / scales
        values = columns_of(X, self.limited)
        within = clipped(values, self.ends[0], self.ends[1])
        beyond = values - within
        X[:, self.limited] = within + beyond * library.where(
            beyond < 0, self.trust[0], self.trust[1]
        )
        return X


class Ramps(nn.Module):
    """Appends *ramps* to each row, and clips the row itself to the range of training.

    A ramp follows one column: it is flat below a bin, rises linearly across the bin, and is flat
    above it. For the bin from 1 to 3, the values 0, 2 and 9 give -0.3, 0 and 0.3.

    Parameters
    ----------
    columns, starts, widths : Tensor of shape (n_ramps,)
        Each ramp's column, and the lower edge and the width of its bin.
    ends : Tensor of shape (2, n_columns)
        About the lowest and the highest value of each column that training saw.
    """

    columns: Tensor
    slopes: Tensor
    intercepts: Tensor
    ends: Tensor

    def __init__(self, columns: Tensor, starts: Tensor, widths: Tensor, ends: Tensor) -> None:
        super().__init__()
        # ramp = height * (clip((x - start) / width, 0, 1) - 1/2), in fewer passes over the rows.
        slopes = _RAMP_HEIGHT / widths
        self.register_buffer("columns", columns)
        self.register_buffer("slopes", slopes)
        self.register_buffer("intercepts", -_RAMP_HEIGHT / 2 - slopes * starts)
        self.register_buffer("ends", ends.clamp(-_INPUT_LIMIT, _INPUT_LIMIT))

    def forward(self, X: Array) -> Array:
        ramps = columns_of(X, self.columns)
        ramps *= self.slopes
        ramps += self.intercepts
        parts = [
            clipped(X, self.ends[0], self.ends[1]),
            clipped(ramps, -_RAMP_HEIGHT / 2, _RAMP_HEIGHT / 2),
        ]
        return library_of(X).concatenate(parts, axis=1)
