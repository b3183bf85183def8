"""A made-up table with each kind of column."""

import numpy as np
import pandas as pd


def patient_table(count, seed=0):
    random = np.random.default_rng(seed)
    ward = random.choice(3, count, p=[0.2, 0.5, 0.3])

    def with_gaps(values, share):
        return pd.Series(values).where(random.random(count) > share)

    return pd.DataFrame(
        {
            "patient_id": random.permutation(10 * count)[:count],
            "name": [f"Patient {number}, junior" for number in range(count)],
            "ward": with_gaps(np.array(["+icu", "day care", "général"])[ward], 0.05),
            "smoker": random.random(count) < 0.3,
            "treated": (ward == 0).astype(int),
            "age": random.integers(18, 90, count),
            "cost": (100 * 10.0**ward * random.lognormal(0, 0.4, count)).round(2),
            "share": with_gaps(random.beta(0.6, 2, count), 0.2),
            "refund": random.exponential(50, count).round(1) * (random.random(count) < 0.4),
            "admitted": np.datetime64("2021-01-01")
            + random.integers(0, 700, count).astype("m8[D]"),
        }
    )
