import re

import pytest

from tests.helpers import (
    ROOT,
    run,
)


def test_samplers_and_loaders_need_no_lightning():
    run("-c", """if True:
        import sys
        from lightning_sampling import (
            ArrayDataset, ClassPrioritySampler, Collate, EvaluationLoader, Preview, SamplingLoader
        )
        from lightning_sampling.samplers import contract
        data = ArrayDataset([0, 0, 0, 1])
        assert len(list(SamplingLoader(data, ClassPrioritySampler, batch_size=2))) == 2
        assert len(list(EvaluationLoader(data, batch_size=3))) == 2
        assert not {"lightning", "pytorch_lightning"} & set(sys.modules)
    """)  # fmt: skip


LAYERS = [
    "app", "transformers", "datamodules", "integrations", "reporting", "loading", "samplers",
    "feedback", "data", "labels", "engine", "transfers", "ranks", "errors",
]  # fmt: skip
LOWEST_USER = dict.fromkeys(["hydra", "omegaconf"], "app")
LOWEST_USER |= dict.fromkeys(["lightning", "accelerate"], "integrations")


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    package = ROOT / "lightning_sampling"
    text = "".join(
        p.read_text() for p in [*package.glob(f"{layer}/**/*.py"), *package.glob(f"{layer}.py")]
    )
    imported = re.findall(r"^\s*(?:from|import) (\w+)(?:\.(\w+))?", text, re.MULTILINE)
    needed = {part if top == package.name else LOWEST_USER.get(top) for top, part in imported}
    assert text
    assert needed - {None} <= set(LAYERS[LAYERS.index(layer) :])
    assert layer != "engine" or "torch" not in dict(imported)


def test_importing_is_light_and_changes_nothing():
    run("-c", """if True:
        import resource, sys, lightning_sampling
        assert "torch" not in sys.modules
        import lightning, torch
        def state():
            files = resource.getrlimit(resource.RLIMIT_NOFILE)
            return torch.get_rng_state().tolist(), torch.get_num_threads(), files
        before = state()
        from lightning_sampling import *
        assert state() == before and SamplingDataModule
        assert not {"hydra", "sklearn", "pyarrow"} & set(sys.modules)
    """)  # fmt: skip
