"""Telling a lone wild value from a heavy tail. A tail thins out, but a wild value stands apart."""

import numpy as np

GAP = 10.001  # not whole, so that counts never tie
_FEWEST_BELOW = 5  # among fewer, chance makes such gaps
_MOST_CODES, _CODES_DIFFER, _MOST_CODED = 3, 1.2, 0.4  # such as 997, 998 and 999, in a minority


def largest_tame(departures: np.ndarray, most_lone: int, has_codes: bool = False) -> float:
    """The largest of these distances from the median that is not wild.

    The largest few are wild if they are `GAP` times as large as all the rest. So is a code, as -999
    for "missing", however often it recurs.
    """
    sizes = np.sort(departures[departures > 0])
    tame = len(sizes)
    for cut in np.flatnonzero(sizes[1:] > GAP * sizes[:-1])[::-1] + 1:
        beyond = sizes[cut:tame]
        is_code = (
            has_codes
            and beyond[-1] <= _CODES_DIFFER * beyond[0]
            and len(beyond) <= _MOST_CODED * len(departures)
            and len(np.unique(beyond)) <= _MOST_CODES
        )
        if cut < _FEWEST_BELOW or not (is_code or len(beyond) <= most_lone):
            break
        tame = cut
    return float(sizes[tame - 1]) if tame else 0.0
