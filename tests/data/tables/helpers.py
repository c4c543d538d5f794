import numpy as np
import pandas as pd

import lightning_sampling as ls


def claims(rows=60):
    random = np.random.default_rng(0)
    fraud = np.arange(rows) % 6 == 0
    frame = pd.DataFrame({
        "claim": [f"C{row:04}" for row in range(rows)],
        "amount": (random.gamma(2, 900, rows) + 3000 * fraud).round(2),
        "visits": random.integers(0, 9, rows),
        "city": random.choice(["Paris", "São Paulo", "'s-Hertogenbosch", "#1 Town"], rows),
        "urgent": random.random(rows) < 0.3,
        "filed": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D"),
        "patient": np.arange(rows) // 3,
        "outcome": np.where(fraud, "fraud", "honest"),
    })  # fmt: skip
    frame.loc[4, "amount"] = np.nan
    return frame


CLEAN = claims().to_csv(index=False)


def module(path, **options):
    return ls.TableDataModule(
        str(path), **{"label": "outcome", "id": "claim", "batch_size": 4} | options
    )


def saved(tmp_path, text, name="claims.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / name


def contents(data):
    return [array.tolist() for array in data.dataset("train").dataset.arrays], data.rows(
        "test"
    ).tolist()


def table_with(tmp_path, cells, name="one.csv"):
    """A table whose only feature is the column c."""
    rows = [f"r{row};{cell};{'pq'[row % 2]}\n" for row, cell in enumerate(cells)]
    return saved(tmp_path, "".join(["claim;c;outcome\n", *rows]), name)


def new_features(data, path, **options):
    assert data.num_features
    later = ls.TableDataModule(predict_path=path, **options)
    later.load_state_dict(data.state_dict())
    return later.dataset("predict").arrays[0].tolist()
