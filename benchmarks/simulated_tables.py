"""Simulated tables, in the form that `scoring` describes.

`simulate_linear` makes a table of any size from a known model. `SCENARIOS` holds tables that
imitate kinds of real data. Their numbers were chosen to look plausible, and are tuned to nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

from benchmarks.scoring import Kind

# A known model at any size

N_INFORMATIVE_COLUMNS = 3  # any further columns are noise
N_CLASSES = 4
LEVEL_STD, TASK_SLOPE_STD = 0.8, 0.3  # beside shared slopes whose part of the score has std 1
N_TEST_ROWS = 6000  # of known tasks, and as many of new ones
MAX_TEST_TASKS = 300
FIRST_NEW_TASK = 1_000_000  # above any known task's id
N_ORACLE_DRAWS = 500  # of tasks, to average over for a new one


class Size(NamedTuple):
    tasks: int = 60
    rows: int = 20  # of each task
    columns: int = 6


class Simulation(NamedTuple):
    train: pd.DataFrame
    tests: dict[str, pd.DataFrame]  # further rows of known tasks, and rows of new tasks
    oracle: dict[str, np.ndarray]  # for those rows, the predictions of the true parameters


class LinearTasks:
    """A generalised linear model in which each task has a level and slopes of its own.

    Each task has its own random streams. So a table with more tasks or rows extends a smaller one
    of the same seed, and the difference between their losses has little noise.
    """

    def __init__(self, kind: Kind, n_columns: int, seed: int) -> None:
        self.kind, self.n_columns, self.seed = kind, n_columns, seed
        self.n_informative = min(n_columns, N_INFORMATIVE_COLUMNS)
        n_scores = N_CLASSES if kind == "classes" else 1
        slopes = np.random.default_rng(seed).normal(size=(self.n_informative, n_scores))
        slopes /= np.sqrt(np.sum(slopes**2) / n_scores)
        self.shared_weights = np.vstack([np.zeros(n_scores), slopes])  # (1 + informative, scores)

    def draw_task_weights(self, rng: np.random.Generator) -> np.ndarray:
        stds = np.array([LEVEL_STD] + [TASK_SLOPE_STD] * self.n_informative)
        return rng.normal(self.shared_weights, stds[:, None])

    def mean(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        scores = weights[0] + X[:, : self.n_informative] @ weights[1:]
        if self.kind == "classes":
            return softmax(scores, axis=1)
        if self.kind == "binary":
            return expit(scores[:, 0])
        if self.kind == "count":
            return np.exp(1 + scores[:, 0] / 2)  # halved, so that no few rows decide the loss
        return scores[:, 0]

    def labels(self, mean: np.ndarray, quantile: np.ndarray) -> np.ndarray:
        if self.kind == "classes":
            return (quantile[:, None] > mean.cumsum(axis=1)[:, :-1]).sum(axis=1)
        if self.kind == "binary":
            return (quantile < mean).astype(int)
        if self.kind == "count":
            return stats.poisson.ppf(quantile, mean).astype(int)
        return stats.norm.ppf(quantile, loc=mean)

    def sample(self, tasks: range, n_rows: int, *, test: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """A table with `n_rows` rows of each task, and each row's true mean."""
        blocks, means, quantiles = [], [], []
        for task in tasks:
            task_rng = np.random.default_rng([self.seed, 1 + task])
            weights = self.draw_task_weights(task_rng)
            train_rng, test_rng = task_rng.spawn(2)
            signal_rng, noise_rng, label_rng = (test_rng if test else train_rng).spawn(3)
            informative = signal_rng.normal(size=(n_rows, self.n_informative))
            noise = noise_rng.normal(size=(self.n_columns - self.n_informative, n_rows)).T
            blocks.append(np.hstack([informative, noise]))
            means.append(self.mean(informative, weights))
            quantiles.append(label_rng.random(n_rows))
        mean = np.concatenate(means)
        table = pd.DataFrame(np.vstack(blocks)).add_prefix("x")
        labels = self.labels(mean, np.concatenate(quantiles))
        return table.assign(task=np.repeat(tasks, n_rows), label=labels), mean

    def mean_over_tasks(self, table: pd.DataFrame) -> np.ndarray:
        """The best prediction for a task of which no row is known."""
        rng = np.random.default_rng(self.seed)
        X = table.iloc[:, : self.n_informative].to_numpy()
        means = (self.mean(X, self.draw_task_weights(rng)) for _ in range(N_ORACLE_DRAWS))
        return sum(means) / N_ORACLE_DRAWS


def simulate_linear(size: Size, kind: Kind, seed: int) -> Simulation:
    model = LinearTasks(kind, size.columns, seed)
    train, _ = model.sample(range(size.tasks), size.rows, test=False)
    n_tested = min(size.tasks, MAX_TEST_TASKS)
    known, known_mean = model.sample(range(n_tested), N_TEST_ROWS // n_tested, test=True)
    new_tasks = range(FIRST_NEW_TASK, FIRST_NEW_TASK + MAX_TEST_TASKS)
    new, _ = model.sample(new_tasks, N_TEST_ROWS // MAX_TEST_TASKS, test=True)
    return Simulation(
        train,
        tests={"known tasks": known, "new tasks": new},
        oracle={"known tasks": known_mean, "new tasks": model.mean_over_tasks(new)},
    )


# Imitations of real data


class Scenario(NamedTuple):
    table: pd.DataFrame
    kind: Kind


class Grid:
    """The rows of a table, task after task, and random draws with a value for each row."""

    def __init__(self, seed: int, *, n_tasks: int, min_rows: int, max_rows: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.n_tasks = n_tasks
        sizes = self.rng.integers(min_rows, max_rows + 1, n_tasks)
        self.task = np.repeat(np.arange(n_tasks), sizes)
        self.step = np.concatenate([np.arange(size) for size in sizes])  # within the task
        self.n_rows = len(self.task)

    def row_normal(self, mean: float = 0, std: float = 1) -> np.ndarray:
        return self.rng.normal(mean, std, self.n_rows)

    def row_flag(self, chance: float | np.ndarray) -> np.ndarray:
        return (self.rng.random(self.n_rows) < chance).astype(int)

    def row_category(self, **effects: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's category, and that category's effect."""
        codes = self.rng.integers(len(effects), size=self.n_rows)
        return np.array(list(effects))[codes], np.array(list(effects.values()))[codes]

    def task_normal(self, mean: float = 0, std: float = 1) -> np.ndarray:
        return self.rng.normal(mean, std, self.n_tasks)[self.task]

    def task_flag(self, chance: float) -> np.ndarray:
        return (self.rng.random(self.n_tasks) < chance).astype(int)[self.task]

    def task_integer(self, low: int, high: int) -> np.ndarray:
        return self.rng.integers(low, high + 1, self.n_tasks)[self.task]

    def task_category(self, **effects: float) -> tuple[np.ndarray, np.ndarray]:
        """The category of each row's task, and that category's effect."""
        codes = self.task_integer(0, len(effects) - 1)
        return np.array(list(effects))[codes], np.array(list(effects.values()))[codes]

    def running_sum(self, steps: np.ndarray) -> np.ndarray:
        """The cumulative sum within each task: for random steps, a random walk."""
        return pd.Series(steps).groupby(self.task).cumsum().to_numpy()

    def scenario(self, kind: Kind, **columns: np.ndarray) -> Scenario:
        return Scenario(pd.DataFrame({"task": self.task, **columns}), kind)


def staff_counts(seed: int) -> Scenario:
    """Firms of a few to tens of thousands of staff, which change by a few percent a year."""
    grid = Grid(seed, n_tasks=220, min_rows=7, max_rows=14)
    year = 2005 + grid.task_integer(0, 3) + grid.step
    sector, sector_effect = grid.task_category(retail=0.3, industry=0.6, services=-0.4, energy=0)
    is_restructured = grid.row_flag(0.02)
    growth = grid.task_normal(0.01, 0.015) + grid.row_normal(std=0.03)
    growth += is_restructured * grid.row_normal(std=0.25)
    log_staff = grid.task_normal(5, 1.8) + sector_effect + grid.running_sum(growth)
    # Assets say roughly how large a firm is, and little about one year's change.
    log_assets = log_staff + grid.task_normal(4, 0.8) + 0.03 * (year - 2005)
    return grid.scenario(
        "count",
        time=year,
        year=year,
        sector=sector,
        assets=np.exp(log_assets + grid.row_normal(std=0.15)).round(),
        listed=(log_assets + grid.task_normal() > 11).astype(int),
        label=np.exp(log_staff).round().astype(int),
    )


def growth_curves(seed: int) -> Scenario:
    """Chicks that hatch at much the same weight and grow at rates of their own, by their diet."""
    grid = Grid(seed, n_tasks=60, min_rows=10, max_rows=12)
    age = 2 * grid.step
    diet, diet_effect = grid.task_category(plain=0, protein=0.15, fat=0.3, mixed=0.25)
    is_male = grid.task_flag(0.5)
    rate = np.exp(diet_effect + 0.1 * is_male + grid.task_normal(std=0.3))
    gain = rate * (3.5 * age + 0.16 * age**2)
    condition = grid.running_sum(grid.row_normal(std=0.025))
    weight = (grid.task_normal(41, 1.5) + gain) * np.exp(condition) + grid.row_normal(std=1.5)
    return grid.scenario(
        "number", time=age, age=age, diet=diet, male=is_male, label=weight.round(1)
    )


def growth_curves_time_only(seed: int) -> Scenario:
    """The same curves, where only `time` gives the age."""
    table, kind = growth_curves(seed)
    return Scenario(table.drop(columns="age"), kind)


def rare_positives(seed: int) -> Scenario:
    """Four or five check-ups of each patient, about 8% of which find an infection."""
    grid = Grid(seed, n_tasks=320, min_rows=4, max_rows=5)
    age = grid.task_integer(20, 79) + grid.step / 2
    smokes = grid.task_flag(0.25)
    clinic, clinic_effect = grid.task_category(north=0, south=0.3, east=-0.2, west=0, city=0.1)
    season, season_effect = grid.row_category(winter=0.5, spring=0, summer=-0.5, autumn=0)
    bmi = grid.task_normal(26, 4) + grid.row_normal(std=0.7)
    log_marker = grid.task_normal(std=0.5) + grid.row_normal(std=0.7)
    log_odds = -3 + 0.015 * (age - 50) + 0.5 * smokes + 0.03 * (bmi - 26) + 0.4 * log_marker
    log_odds += clinic_effect + season_effect + grid.task_normal(std=0.9)
    return grid.scenario(
        "binary",
        time=grid.step,
        visit=grid.step + 1,
        age=age,
        smokes=smokes,
        clinic=clinic,
        season=season,
        bmi=bmi.round(1),
        marker=np.exp(log_marker).round(2),
        # These five say nothing of the label.
        female=grid.task_flag(0.5),
        height=grid.task_normal(170, 9).round(),
        school_years=grid.task_integer(8, 18),
        pulse=(grid.task_normal(72, 7) + grid.row_normal(std=6)).round(),
        fasted=grid.row_flag(0.3),
        label=grid.row_flag(expit(log_odds)),
    )


def brand_choice(seed: int) -> Scenario:
    """Households choose among four brands by price, display, lasting taste and their last buy."""
    grid = Grid(seed, n_tasks=140, min_rows=8, max_rows=45)
    rng, brands = grid.rng, np.arange(4)
    shape = grid.n_rows, len(brands)
    is_discounted = rng.random(shape) < 0.2
    prices = rng.normal([1.1, 0.8, 1.3, 0.95], 0.05, shape) * np.where(is_discounted, 0.75, 1)
    is_displayed = rng.random(shape) < np.where(is_discounted, 0.3, 0.04)
    log_income = grid.task_normal(std=0.5)
    price_weight = -4 * np.exp(grid.task_normal(std=0.4) - 0.4 * log_income)
    tastes = rng.normal([0.9, -1, 0.6, -0.6], 1.4, (grid.n_tasks, len(brands)))[grid.task]
    # With Gumbel noise, the brand of the highest utility follows a multinomial logit.
    utility = tastes + price_weight[:, None] * prices + 0.6 * is_displayed + rng.gumbel(size=shape)
    choice = utility.argmax(axis=1)
    for row in np.flatnonzero(grid.step > 0):
        habit = 0.8 * (brands == choice[row - 1])
        choice[row] = np.argmax(utility[row] + habit)
    return grid.scenario(
        "classes",
        time=grid.running_sum(rng.integers(3, 30, grid.n_rows)),  # in days
        income=(50 * np.exp(log_income)).round(),
        **{f"price_{brand}": prices[:, brand].round(2) for brand in brands},
        **{f"display_{brand}": is_displayed[:, brand].astype(int) for brand in brands},
        label=choice,
    )


def daily_sales(seed: int) -> Scenario:
    """Two years of shops' sales. Only the date gives the weekday, the season and the trend."""
    grid = Grid(seed, n_tasks=27, min_rows=730, max_rows=730)
    date = pd.Timestamp("2022-01-03") + pd.to_timedelta(grid.step, unit="D")
    weekday_effect = np.array([-0.15, -0.2, -0.1, 0, 0.2, 0.4, -0.3])[date.dayofweek]
    season = 0.25 * np.cos(2 * np.pi * (date.dayofyear.to_numpy() - 350) / 365.25)
    location, location_effect = grid.task_category(mall=0.4, street=0, village=-0.5)
    log_area = grid.task_normal(std=0.5)
    has_promotion = grid.row_flag(0.12)
    log_mean = grid.task_normal(3.5, 0.35) + location_effect + 0.8 * log_area
    log_mean += grid.task_normal(1, 0.3) * weekday_effect + season + 0.3 * has_promotion
    log_mean += 0.1 * grid.step / 365 + grid.running_sum(grid.row_normal(std=0.01))
    overdispersion = grid.rng.gamma(40, 1 / 40, grid.n_rows)
    return grid.scenario(
        "count",
        time=date.to_numpy(),
        location=location,
        area=(300 * np.exp(log_area)).round(),
        promotion=has_promotion,
        label=grid.rng.poisson(np.exp(log_mean) * overdispersion),
    )


def insurance_claims(seed: int) -> Scenario:
    """What a fleet's vehicle claims in a year: nothing five times in six, and else a skewed sum."""
    grid = Grid(seed, n_tasks=500, min_rows=6, max_rows=50)
    region, region_effect = grid.task_category(city=0.4, suburb=0, country=-0.3)
    vehicle, vehicle_effect = grid.row_category(car=0, van=0.2, lorry=0.5)
    driver_age = grid.rng.integers(19, 70, grid.n_rows)
    log_distance = grid.task_normal(std=0.4) + grid.row_normal(std=0.4)
    log_value = vehicle_effect + grid.row_normal(std=0.4)
    youth = np.exp(-(driver_age - 19) / 7)
    log_rate = -2.3 + region_effect + vehicle_effect + 0.7 * log_distance + 0.9 * youth
    n_claims = grid.rng.poisson(np.exp(log_rate + grid.task_normal(std=0.55)))
    # The sum of n gamma claims of shape 1.3 is gamma with n times that shape, and 0 for none.
    amount = grid.rng.gamma(1.3 * n_claims, 1200 * np.exp(0.5 * log_value))
    return grid.scenario(
        "number",
        region=region,
        vehicle=vehicle,
        driver_age=driver_age,
        distance=(20_000 * np.exp(log_distance)).round(-2),
        value=(18_000 * np.exp(log_value)).round(-2),
        label=amount.round(2),
    )


def proportions(seed: int) -> Scenario:
    """The share of a tray's seeds that sprout, by seed lot. In many trays none or all do."""
    grid = Grid(seed, n_tasks=90, min_rows=10, max_rows=30)
    temperature = grid.rng.uniform(8, 34, grid.n_rows)
    moisture = grid.rng.uniform(0.1, 0.9, grid.n_rows)
    soil, soil_effect = grid.row_category(sand=-0.6, loam=0.5, clay=0)
    years_stored = grid.task_integer(0, 6)
    log_odds = 2.2 - ((temperature - grid.task_normal(22, 2)) / 7) ** 2 + 2.5 * (moisture - 0.5)
    log_odds += soil_effect - 0.3 * years_stored + grid.task_normal(std=1.2)
    n_seeds = grid.rng.integers(8, 25, grid.n_rows)
    n_sprouted = grid.rng.binomial(n_seeds, expit(log_odds + grid.row_normal(std=0.7)))
    return grid.scenario(
        "number",
        temperature=temperature.round(1),
        moisture=moisture.round(2),
        soil=soil,
        years_stored=years_stored,
        label=n_sprouted / n_seeds,
    )


def uneven_noise(seed: int) -> Scenario:
    """Laboratories' readings. Some laboratories are far noisier, and so are quick tests."""
    grid = Grid(seed, n_tasks=120, min_rows=8, max_rows=40)
    dose = grid.rng.uniform(0, 10, grid.n_rows)
    temperature = grid.row_normal(21, 2)
    is_quick = grid.row_flag(0.3)
    instrument, instrument_effect = grid.task_category(old=-1, standard=0, new=0.5)
    mean = grid.task_normal(20, 2) + grid.task_normal(1.2, 0.2) * dose + instrument_effect
    mean += 0.3 * (temperature - 21)
    noise_std = np.exp(grid.task_normal(std=0.6) + 1.1 * is_quick + 0.12 * (dose - 5))
    return grid.scenario(
        "number",
        dose=dose.round(2),
        temperature=temperature.round(1),
        quick=is_quick,
        instrument=instrument,
        label=(mean + noise_std * grid.row_normal()).round(2),
    )


def heavy_tails(seed: int) -> Scenario:
    """Funds' monthly returns in percent, with Student's t noise of 2.5 degrees of freedom."""
    grid = Grid(seed, n_tasks=70, min_rows=24, max_rows=60)
    month = grid.task_integer(0, 24) + grid.step
    n_months = month.max() + 1
    market = grid.rng.normal(0.6, 4, n_months)[month]
    rate_change = grid.rng.normal(0, 0.25, n_months)[month]
    style, market_weight = grid.task_category(growth=1.2, value=0.9, balanced=0.5)
    fee = np.exp(grid.task_normal(-0.2, 0.4))
    mean = grid.task_normal(std=0.4) + (market_weight + grid.task_normal(std=0.25)) * market
    mean += grid.task_normal(-1.5, 1) * rate_change - fee / 12
    return grid.scenario(
        "number",
        time=month,
        market=market.round(2),
        rate_change=rate_change.round(2),
        style=style,
        fee=fee.round(2),
        label=(mean + 1.5 * grid.rng.standard_t(2.5, grid.n_rows)).round(2),
    )


def nonlinear(seed: int) -> Scenario:
    """Buildings' energy use: heating and cooling past thresholds, which interact with the rest."""
    grid = Grid(seed, n_tasks=150, min_rows=20, max_rows=90)
    temperature = grid.task_normal(14, 3) + grid.row_normal(std=9)
    humidity = grid.rng.uniform(0.2, 1, grid.n_rows)
    wind = grid.rng.gamma(2, 2, grid.n_rows)
    hour = grid.rng.integers(24, size=grid.n_rows)
    is_workday, is_insulated = grid.row_flag(5 / 7), grid.task_flag(0.4)
    occupancy = is_workday * np.exp(-(((hour - 13) / 4.5) ** 2))
    heating = np.maximum(15 - temperature, 0) * (1 + 0.08 * wind) * (1 - 0.5 * is_insulated)
    cooling = np.maximum(temperature - 21, 0) * (0.5 + humidity) * (1 + 2 * occupancy)
    mean = grid.task_normal(40, 5) + 15 * occupancy + grid.task_normal(1, 0.15) * heating + cooling
    return grid.scenario(
        "number",
        temperature=temperature.round(1),
        humidity=humidity.round(2),
        wind=wind.round(1),
        hour=hour,
        workday=is_workday,
        insulated=is_insulated,
        pressure=grid.row_normal(1013, 8).round(),  # says nothing of the label
        label=(mean + grid.row_normal(std=3)).round(1),
    )


SCENARIOS: dict[str, Callable[[int], Scenario]] = {
    simulate.__name__: simulate
    for simulate in (
        staff_counts,
        growth_curves,
        growth_curves_time_only,
        rare_positives,
        brand_choice,
        daily_sales,
        insurance_claims,
        proportions,
        uneven_noise,
        heavy_tails,
        nonlinear,
    )
}
