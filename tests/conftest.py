import logging
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests run side by side, and their models are tiny.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)


@pytest.fixture(autouse=True)
def no_global_seed(monkeypatch):
    """`seed_everything` leaves its seed in the environment, where samplers read it."""
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)
