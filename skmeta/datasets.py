"""Related tasks for examples, tests and benchmarks. Nothing is downloaded.

Most functions return a list of tasks, each a pair (X, y), as a meta-learner's `fit` takes them.
Some simulate the rows, and others draw them from a labelled pool that you give. `load_offers`
returns one table, for the grouped estimators.
"""

from importlib import import_module
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils import check_X_y

from skmeta._data.episodes import as_pool, draw_episodes, rows_by_class
from skmeta._data.forms import take_rows
from skmeta._runtime.sklearn_private import Interval, StrOptions, validate_params

__all__ = [
    "load_digits_tasks",
    "load_offers",
    "make_episodes",
    "make_linear_tasks",
    "make_permuted_labels",
    "make_shuffled_pixels",
    "make_sine_tasks",
]

_Tasks = list[tuple[np.ndarray, np.ndarray]]
_Seed = int | np.random.RandomState | None
# The valid values of the parameters of all functions. Each checks those that it has.
_CONSTRAINTS = {
    "n_tasks": [Interval(Integral, 1, None, closed="left")],
    "n_samples": [Interval(Integral, 1, None, closed="left")],
    "n_classes": [Interval(Integral, 2, None, closed="left")],
    "n_per_class": [Interval(Integral, 1, None, closed="left")],
    "n_features": [Interval(Integral, 1, None, closed="left")],
    "n_swaps": [Interval(Integral, 0, None, closed="left")],
    "spread": [Interval(Real, 0, 1, closed="both")],
    "noise": [Interval(Real, 0, 0.5, closed="both")],
    "subset": [StrOptions({"train", "new"})],
    "random_state": ["random_state"],
}
_validated = validate_params(_CONSTRAINTS, prefer_skip_nested_validation=True)


@_validated
def make_permuted_labels(
    X: Any, y: Any, n_tasks: int, n_samples: int, *, random_state: _Seed = None
) -> _Tasks:
    """Make tasks that each shuffle which label belongs to which class.

    Rows are drawn independently, with replacement. A certificate from such tasks covers only rows
    from this pool, and not rows from outside it.

    Parameters
    ----------
    X : array-like of shape (n_rows, ...)
        The pool of rows.
    y : array-like of shape (n_rows,)
        Their labels.
    n_tasks, n_samples : int
        The number of tasks, and the number of rows in each task.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    list of (X, y)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skmeta.datasets import make_permuted_labels
    >>> tasks = make_permuted_labels(*load_iris(return_X_y=True), 5, 20, random_state=0)
    >>> len(tasks), tasks[0][0].shape
    (5, (20, 4))
    """
    X, y = check_X_y(X, y, allow_nd=True)
    classes, codes = np.unique(y, return_inverse=True)
    rng = np.random.default_rng(random_state)
    tasks = []
    for rows in rng.integers(len(y), size=(n_tasks, n_samples)):
        new_labels = rng.permutation(classes)
        tasks.append((X[rows], new_labels[codes[rows]]))
    return tasks


@_validated
def make_episodes(
    X: Any,
    y: Any,
    n_tasks: int,
    *,
    n_classes: int = 5,
    n_per_class: int = 6,
    random_state: _Seed = None,
) -> _Tasks:
    """Make few-shot tasks, each from a few classes of a labelled pool.

    Fit on these tasks with ``shared_classes=False``. A task's rows take its classes in turn, so its
    first ``k * n_classes`` rows hold k rows of each class. To certify the error after k rows of
    each class, pass ``method="holdout"``, ``split="ordered"`` and ``n_support=k * n_classes``.

    A certificate covers only tasks from the pool that it was measured on. So make the tasks that
    certify from classes that training has not seen.

    Parameters
    ----------
    X : array-like of shape (n_rows, ...)
        The pool of rows. It may be a list of texts or images, or a DataFrame.
    y : array-like of shape (n_rows,)
        The labels, which the tasks keep. A class with fewer than `n_per_class` rows is not used.
    n_tasks : int
        The number of tasks.
    n_classes : int, default=5
        The number of classes in each task.
    n_per_class : int, default=6
        The number of rows of each class in a task. No row appears twice in one task.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    list of (X, y)

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skmeta.datasets import make_episodes
    >>> X, y = make_episodes(*load_digits(return_X_y=True), 1, n_classes=3, n_per_class=2)[0]
    >>> X.shape, y[:3].tolist() == y[3:].tolist()
    ((6, 64), True)
    """
    X, y = as_pool(X, y)
    classes = [rows for rows in rows_by_class(y) if len(rows) >= n_per_class]
    if len(classes) < n_classes:
        raise ValueError(
            f"n_classes={n_classes}, but only {len(classes)} classes have at least "
            f"n_per_class={n_per_class} rows. Lower n_classes or n_per_class."
        )
    rng = np.random.default_rng(random_state)
    episodes = draw_episodes(
        classes, n_tasks, n_classes=n_classes, n_per_class=n_per_class, rng=rng
    )
    return [(take_rows(X, rows), y[rows]) for rows in episodes]


@_validated
def make_shuffled_pixels(
    X: Any, y: Any, n_tasks: int, n_samples: int, *, n_swaps: int = 100, random_state: _Seed = None
) -> _Tasks:
    """Make tasks that each swap some pairs of pixels, the same in all their images.

    Rows are drawn independently, with replacement. A certificate from such tasks covers only
    images from this pool, and not images from outside it.

    Parameters
    ----------
    X : array-like of shape (n_rows, ...)
        The pool of images. If X has the shape (n_rows, channels, height, width), all channels of a
        pixel move together.
    y : array-like of shape (n_rows,)
        Their labels.
    n_tasks, n_samples : int
        The number of tasks, and the number of rows in each task.
    n_swaps : int, default=100
        The number of swaps. Each exchanges two different pixels, and they are made in turn.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    list of (X, y)

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skmeta.datasets import make_shuffled_pixels
    >>> digits = load_digits()
    >>> make_shuffled_pixels(digits.images, digits.target, 5, 20, n_swaps=8)[0][0].shape
    (20, 8, 8)
    """
    X, y = check_X_y(X, y, allow_nd=True)
    n_channels = X.shape[1] if X.ndim > 3 else 1
    images = X.reshape(len(X), n_channels, -1)
    n_pixels = images.shape[2]
    if n_swaps and n_pixels < 2:
        raise ValueError(
            "Swapping takes at least 2 pixels per image, but the images in X have only one. Pass "
            "larger images, or set n_swaps=0."
        )
    rng = np.random.default_rng(random_state)
    tasks = []
    for rows in rng.integers(len(y), size=(n_tasks, n_samples)):
        order = np.arange(n_pixels)
        for _ in range(n_swaps):
            pair = rng.choice(n_pixels, size=2, replace=False)
            order[pair] = order[pair[::-1]]
        shuffled = images[rows][:, :, order]
        tasks.append((shuffled.reshape(n_samples, *X.shape[1:]), y[rows]))
    return tasks


@_validated
def load_digits_tasks(
    n_tasks: int = 30, n_samples: int = 200, *, subset: str = "train", random_state: _Seed = None
) -> _Tasks:
    """Make tasks from the 8x8 digits that come with scikit-learn.

    Each task shuffles which label belongs to which digit, as in `make_permuted_labels`.

    The images are the UCI optical digits of E. Alpaydin and C. Kaynak.

    Parameters
    ----------
    n_tasks : int, default=30
        The number of tasks.
    n_samples : int, default=200
        The number of rows in each task. They are drawn with replacement.
    subset : {"train", "new"}, default="train"
        Which pool to draw from. The 1,198 "train" images and the 599 "new" ones are
        disjoint, and the same in every call.
    random_state : int, RandomState or None, default=None
        Seeds the draws. The two subsets get unrelated tasks from the same seed.

    Returns
    -------
    list of (X, y)
        X has 64 columns.

    Examples
    --------
    >>> from skmeta.datasets import load_digits_tasks
    >>> X, y = load_digits_tasks(1, 50, subset="new", random_state=0)[0]
    >>> X.shape
    (50, 64)
    """
    X, y = load_digits(return_X_y=True)
    train_pool, new_pool = train_test_split(
        np.arange(len(y)), test_size=1 / 3, stratify=y, random_state=0
    )
    # With one seed for both, the new tasks would repeat the training tasks' permutations.
    train_seed, new_seed = np.random.default_rng(random_state).integers(2**31, size=2).tolist()
    pool = train_pool if subset == "train" else new_pool
    seed = train_seed if subset == "train" else new_seed
    return make_permuted_labels(X[pool], y[pool], n_tasks, n_samples, random_state=seed)


@_validated
def make_linear_tasks(
    n_tasks: int = 40,
    n_samples: int = 40,
    *,
    n_features: int = 5,
    spread: float = 0.5,
    noise: float = 0.0,
    random_state: _Seed = None,
) -> _Tasks:
    """Make binary tasks, each split by its own plane through the origin.

    The features are standard normal. A task's plane has the normal vector
    ``(1 - spread) + spread * z``, where z is standard normal. Another seed gives fresh tasks of the
    same kind, so you can draw as many as you need.

    Parameters
    ----------
    n_tasks, n_samples : int, default=40
        The number of tasks, and the number of rows in each task.
    n_features : int, default=5
        The number of columns.
    spread : float in [0, 1], default=0.5
        How much tasks differ. At 0 all tasks are the same, and at 1 they share nothing.
    noise : float in [0, 0.5], default=0.0
        The chance that a label is flipped.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    list of (X, y)

    Examples
    --------
    >>> from skmeta.datasets import make_linear_tasks
    >>> X, y = make_linear_tasks(3, 10, random_state=0)[0]
    >>> X.shape, y.shape
    ((10, 5), (10,))
    """
    rng = np.random.default_rng(random_state)
    normals = 1 - spread + spread * rng.standard_normal((n_tasks, n_features, 1))
    X = rng.standard_normal((n_tasks, n_samples, n_features))
    is_above_plane = (X @ normals)[..., 0] > 0
    is_flipped = rng.random((n_tasks, n_samples)) < noise
    y = np.logical_xor(is_above_plane, is_flipped)
    return list(zip(X, y.astype(int), strict=True))


@validate_params(
    _CONSTRAINTS | {"noise": [Interval(Real, 0, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def make_sine_tasks(
    n_tasks: int = 200, n_samples: int = 20, *, noise: float = 0.1, random_state: _Seed = None
) -> _Tasks:
    """Make regression tasks, each a sine wave with its own amplitude and phase.

    x is uniform from -5 to 5, the amplitude from 0.1 to 5, and the phase from 0 to pi. Another
    seed gives fresh tasks of the same kind.

    Parameters
    ----------
    n_tasks : int, default=200
        The number of tasks.
    n_samples : int, default=20
        The number of rows in each task.
    noise : float >= 0, default=0.1
        The standard deviation of the Gaussian noise on the target.
    random_state : int, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    list of (X, y)
        X has one column.

    Examples
    --------
    >>> from skmeta.datasets import make_sine_tasks
    >>> X, y = make_sine_tasks(3, 10, random_state=0)[0]
    >>> X.shape, y.shape
    ((10, 1), (10,))
    """
    rng = np.random.default_rng(random_state)
    waves = rng.uniform(low=[0.1, 0], high=[5, np.pi], size=(n_tasks, 2))
    amplitudes = waves[:, [0]]
    phases = waves[:, [1]]
    x = rng.uniform(-5, 5, size=(n_tasks, n_samples))
    y = amplitudes * np.sin(x - phases) + noise * rng.standard_normal(x.shape)
    return list(zip(x[..., None], y, strict=True))


def load_offers(*, return_X_y: bool = False) -> Any:
    """Get a table of 4,500 simulated offers to 300 customers, who each have their own tastes.

    Parameters
    ----------
    return_X_y : bool, default=False
        If True, return (X, y), where y is the column "accepted" and X has the other columns.

    Returns
    -------
    pandas.DataFrame, or a pair of a DataFrame and a Series
        The column "customer" holds the task ids, and "accepted" holds the labels. The table has
        columns of text, and some empty cells.

    Examples
    --------
    >>> from skmeta.datasets import load_offers
    >>> load_offers().loc[0, ["customer", "product", "accepted"]].tolist()
    ['c255', 'cinema', 'yes']
    """
    pandas = import_module("pandas")  # an optional dependency
    n_offers = 4500
    n_customers = 300
    products = np.array(["coffee", "lunch", "cinema"])
    # The table equals examples/data/offers.csv, so the order of the draws must stay.
    rng = np.random.default_rng(0)

    # From here on, each array has one entry for each offer.
    customer = rng.integers(n_customers, size=n_offers)
    product = rng.integers(len(products), size=n_offers)
    age = rng.integers(18, 75, size=n_customers)[customer]
    discount = 5 * rng.integers(1, 9, size=n_offers)
    km = rng.gamma(shape=2, scale=2, size=n_offers).round(1)
    is_raining = rng.random(n_offers) < 0.3

    # The table does not show these two, so a model must learn them from each customer's rows.
    taste = rng.normal(scale=2, size=(n_customers, len(products)))[customer, product]
    thrift = rng.gamma(shape=2, scale=0.05, size=n_customers)[customer]

    # All customers mind the distance twice as much in the rain, and the young prefer the cinema.
    distance_cost = 0.2 * km * np.where(is_raining, 2, 1)
    age_effect = np.where(products[product] == "cinema", (45 - age) / 15, 0)
    log_odds = taste + thrift * (discount - 15) - distance_cost + age_effect

    km_is_missing = rng.random(n_offers) < 0.05
    last_bill = rng.gamma(shape=3, scale=8, size=n_offers).round(2)  # it has no effect
    is_accepted = log_odds + rng.logistic(size=n_offers) > 0
    table = pandas.DataFrame(
        {
            "customer": [f"c{number:03}" for number in customer],
            "age": age,
            "product": products[product],
            "discount": discount,
            "km": np.where(km_is_missing, np.nan, km),
            "last_bill": last_bill,
            "weather": np.where(is_raining, "rain", "dry"),
            "accepted": np.where(is_accepted, "yes", "no"),
        }
    )
    if return_X_y:
        return table.drop(columns="accepted"), table["accepted"]
    return table
