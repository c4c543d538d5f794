import os

import pytest
import torch
from transformers import ResNetConfig, ResNetForImageClassification

import lightning_sampling as ls
from lightning_sampling.app.nets import PretrainedNet


@pytest.fixture(params=[torch.float16, torch.bfloat16])
def stored(request, tmp_path):
    config = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    ResNetForImageClassification(config).to(request.param).save_pretrained(tmp_path)
    return tmp_path


def test_a_model_stored_in_half_precision_trains_in_full(stored):
    net = PretrainedNet(str(stored), 3)
    assert {parameter.dtype for parameter in net.parameters()} == {torch.float32}
    assert net(torch.rand(2, 3, 8, 8)).shape == (2, 3)


def test_a_file_that_was_cut_off_is_called_so(stored):
    os.truncate(stored / "model.safetensors", 2000)
    with pytest.raises(ls.SamplingError, match="download was cut off"):
        PretrainedNet(str(stored), 3)
