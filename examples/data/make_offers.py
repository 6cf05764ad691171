"""Write offers.csv: simulated customers, each with their own tastes, answering a few offers."""

from pathlib import Path

import numpy as np
import pandas as pd

N_CUSTOMERS, N_OFFERS = 300, 4500
rng = np.random.default_rng(0)
who, product = rng.integers(N_CUSTOMERS, size=N_OFFERS), rng.integers(3, size=N_OFFERS)
age = rng.integers(18, 75, N_CUSTOMERS)[who]
discount, km = 5 * rng.integers(1, 9, N_OFFERS), rng.gamma(2, 2, N_OFFERS).round(1)
rain = rng.random(N_OFFERS) < 0.3

taste = rng.normal(0, 2, (N_CUSTOMERS, 3))[who, product]
thrift = rng.gamma(2, 0.05, N_CUSTOMERS)[who]
wish = taste + thrift * (discount - 15) - 0.2 * km * (1 + rain) + (product == 2) * (45 - age) / 15
pd.DataFrame(
    {
        "customer": [f"c{number:03}" for number in who],
        "age": age,
        "product": np.array(["coffee", "lunch", "cinema"])[product],
        "discount": discount,
        "km": np.where(rng.random(N_OFFERS) < 0.05, np.nan, km),
        "last_bill": rng.gamma(3, 8, N_OFFERS).round(2),
        "weather": np.where(rain, "rain", "dry"),
        "accepted": np.where(wish + rng.logistic(size=N_OFFERS) > 0, "yes", "no"),
    }
).to_csv(Path(__file__).with_name("offers.csv"), index=False)
