import gzip
import hashlib
import io

import numpy as np
import pytest
import torch

import lightning_sampling as ls
from lightning_sampling.data.bundled import fashion_mnist


def test_digits_are_split_first_and_thinned_afterwards():
    even, tailed, binary = (
        ls.DigitsDataModule(**o)
        for o in ({"imbalance": 1}, {"imbalance": 20}, {"imbalance": 50, "positive": 8})
    )
    counts = ls.find_labels(tailed.dataset("train")).counts
    assert counts[0] / counts[-1] == pytest.approx(20, rel=0.1)
    assert np.divide(*ls.find_labels(binary.dataset("train")).counts) == pytest.approx(50, rel=0.1)
    for split in ("val", "test"):
        assert all(map(torch.equal, even.dataset(split)[:], tailed.dataset(split)[:]))
    assert sum(len(set(tailed.rows(s))) for s in ("train", "val", "test")) == len(
        tailed.dataset("train").dataset
    )


def test_fashion_mnist_downloads_and_checks(tmp_path, monkeypatch):
    mirror, sums = tmp_path / "mirror", {}
    mirror.mkdir()
    for name in fashion_mnist.SHA256:
        contents = bytes(16 + 784 * 60) if "images" in name else bytes(8) + bytes(range(10)) * 6
        (mirror / name).write_bytes(gzip.compress(contents))
        sums[name] = hashlib.sha256(contents).hexdigest()
    data = ls.FashionMNISTDataModule(str(tmp_path / "root"), imbalance=5, url=mirror.as_uri())
    with pytest.raises(ls.SamplingError, match="fails the checksum"):
        data.prepare_data()
    assert list((tmp_path / "root").iterdir()) == []
    monkeypatch.setattr(fashion_mnist, "SHA256", sums)
    assert ls.find_labels(data.dataset("train")).counts[[0, -1]].tolist() == [5, 1]
    assert (len(data.dataset("test")), data.class_names[1]) == (60, "Trouser")


def test_a_download_that_is_cut_off_is_called_so(tmp_path, monkeypatch):
    response = io.BytesIO(gzip.compress(bytes(99))[:9])
    response.headers = {"Content-Length": "24"}
    monkeypatch.setattr("urllib.request.urlopen", lambda *_, **__: response)
    with pytest.raises(ls.SamplingError, match=r"was cut off\. Run again"):
        fashion_mnist.download(tmp_path)
    assert list(tmp_path.iterdir()) == []
