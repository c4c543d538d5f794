import re
from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import LABELS, numbered


def test_preview_is_short_for_many_classes_and_warns():
    labels = np.repeat(np.arange(1000), np.geomspace(2000, 1, 1000).astype(int))
    text = str(ls.Preview.of(ls.ClassBalancedSampler(labels, batch_size=64), labels))
    assert len(text.splitlines()) < 26
    assert re.search(r"Warning: .* repeats 263 times an epoch", text)


def test_preview_opens_no_source():
    sources = {"big": pytest.fail, "small": pytest.fail}
    data = ls.MultiSourceDataModule(
        sources, lengths={"big": 900, "small": 100}, power=0, batch_size=10
    )
    preview = data.preview()
    assert (preview.names, preview.repeats.round(2).tolist()) == (["big", "small"], [0.56, 5])
    assert preview.epochs_to_see_all.tolist() == [2, 1]


def test_class_weights_given_as_sample_weights_are_refused_with_the_cure():
    data = ls.SamplingDataModule(
        numbered(), sampler=partial(ls.WeightedSampler, [1, 9]), batch_size=2
    )
    for preview in (
        data.preview,
        lambda: ls.Preview.of(ls.WeightedSampler([1, 9], batch_size=2), LABELS),
    ):
        with pytest.raises(ls.SamplingError, match=r"covers 2 samples.*RatioSampler"):
            preview()
