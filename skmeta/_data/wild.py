"""Telling a lone wild value from a heavy tail. A tail thins out, but a wild value stands apart."""

import numpy as np

GAP = 10.001  # not whole, so that counts never tie
_FEWEST_BELOW = 5  # among fewer, chance makes such gaps


def largest_tame(departures: np.ndarray, most_lone: int, as_codes: bool = False) -> float:
    """The largest of these distances from the median that is not wild.

    The largest few are wild if they are `GAP` times as large as all the rest. If they count
    `as_codes`, as -999 for "missing" does, a value that recurs counts once.
    """
    sizes = np.sort(departures[departures > 0])
    tame = len(sizes)
    for cut in np.flatnonzero(sizes[1:] > GAP * sizes[:-1])[::-1] + 1:
        beyond = sizes[cut:tame]
        if cut < _FEWEST_BELOW or len(np.unique(beyond) if as_codes else beyond) > most_lone:
            break
        tame = cut
    return float(sizes[tame - 1]) if tame else 0.0
