"""A small table of visits, and ways to write and compare it."""

import csv
import datetime
import io

import numpy as np
import torch

HEADER = ["patient", "city", "age", "income", "joined", "plan", "ill"]


def visits(count=200):
    rng = np.random.default_rng(0)
    return [
        [
            f"P{rng.integers(40):03}",
            str(rng.choice(["Zürich", "São Paulo", "Köln"])),
            int(rng.integers(18, 90)),
            round(rng.normal(3000, 4000), 2),
            datetime.date(2020, 1, 1) + datetime.timedelta(int(rng.integers(1500))),
            str(rng.choice(["basic", "plus, dental"])),
            str(rng.choice(["yes", "no"])),
        ]
        for _ in range(count)
    ]


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def assert_same_records(data, other):
    for part, twin in ((data.train, other.train), (data.test, other.test)):
        torch.testing.assert_close((part.x, part.y), (twin.x, twin.y), rtol=0, atol=0)
        assert np.array_equal(part.user, twin.user)
