from functools import partial

import lightning_sampling as ls
from tests.helpers import (
    fit,
    numbered,
)


def test_sources_open_on_first_use():
    opened = []
    sources = {
        name: partial(lambda name: opened.append(name) or numbered(), name) for name in "abc"
    }
    data = ls.MultiSourceDataModule(
        sources, lengths=[60] * 3, weights={"a": 1, "b": 0, "c": 2}, batch_size=6
    )
    data.setup("fit")
    assert opened == []
    fit(data)
    assert sorted(opened) == ["a", "c"]
