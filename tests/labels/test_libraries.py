"""Other libraries' datasets. `make compat` installs those libraries, and runs these tests."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array
from torch.utils.data import Dataset, Subset

import lightning_sampling as ls

NAMES = ["cat", "cat", "cat", "dog"]


def found(data, column=None):
    labels = ls.find_labels(data, column)
    return [labels.class_names[code] for code in labels.codes]


def write_images(folder, suffix=".jpg"):
    """Empty files, unless named, so that loading one would fail."""
    for number, name in enumerate(NAMES):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number}{suffix}").touch()
    return folder


def test_torchvision(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    assert found(datasets.ImageFolder(write_images(tmp_path / "food-101/images"))) == NAMES
    (meta := tmp_path / "food-101/meta").mkdir()
    (meta / "train.json").write_text(json.dumps({"dog": ["dog/3"], "cat": ["cat/0", "cat/1"]}))
    assert found(Subset(datasets.Food101(tmp_path), [0, 2])) == ["dog", "cat"]
    write_images(tmp_path / "gtsrb/GTSRB/Training", ".ppm")
    assert found(datasets.GTSRB(tmp_path)) == ["0", "0", "0", "1"]
    folder = write_images(tmp_path / "caltech101/101_ObjectCategories")
    (folder / "BACKGROUND_Google").mkdir()
    assert found(datasets.Caltech101(tmp_path)) == NAMES
    with pytest.raises(ls.SamplingError, match="labels='y'"):
        ls.find_labels(datasets.Caltech101(tmp_path, target_type="annotation"))


def test_timm(tmp_path):
    data = pytest.importorskip("timm.data")
    dataset = data.ImageDataset(str(write_images(tmp_path / "folder")))
    assert found(dataset) == found(data.AugMixDataset(dataset)) == NAMES
    merged = data.ImageDataset(str(tmp_path / "folder"), target_transform=lambda label: 0)
    assert found(data.AugMixDataset(merged)) == ["0"] * 4
    Image.new("RGB", (2, 2)).save(tmp_path / "folder/dog/3.jpg")
    assert dataset[3][1] == ls.find_labels(dataset).classes[1]


@pytest.fixture
def torchscript(monkeypatch):
    """MONAI and PyG decorate some code with these as they are imported. Torch 2.16 has neither."""
    for name in ("script", "interface"):
        monkeypatch.setattr(torch.jit, name, lambda code: code, raising=False)


def test_monai(torchscript):
    data = pytest.importorskip("monai.data")
    records = [{"image": "absent.nii", "label": int(name == "dog"), "site": name} for name in NAMES]
    dataset = data.Dataset(records, transform=pytest.fail)
    assert found(dataset) == ["0", "0", "0", "1"]
    assert found(Subset(dataset, [3, 0]), "site") == ["dog", "cat"]
    with pytest.raises(ls.SamplingError, match="holds files"):
        ls.find_labels(data.Dataset([{"label": "masks/0.png"}]))


def test_pytorch_geometric(torchscript):
    data = pytest.importorskip("torch_geometric.data")
    graphs = [
        data.Data(x=torch.ones(2 + n, 1), y=torch.tensor([n // 3]), label=n) for n in range(4)
    ]
    dataset = data.InMemoryDataset()
    dataset._data, dataset.slices = dataset.collate(graphs)
    loader = ls.SamplingLoader(
        dataset, "balanced", batch_size=2, collate_fn=data.Batch.from_data_list
    )
    assert [batch.y.sum() for batch in loader] == [1, 1]
    dataset.transform = pytest.fail
    assert found(dataset) == found(graphs) == ["0", "0", "0", "1"]
    assert found(dataset[[3, 0]]) == ["1", "0"]
    assert ls.SamplingDataModule(graphs, graphs).names("val") == [""]


@pytest.mark.parametrize(
    "form", [np.array, torch.tensor, csr_array, np.ndarray.tolist, list, ls.ArrayDataset]
)
def test_one_hot(form):
    assert found(form(np.eye(3, dtype=np.float32)[[2, 0, 2]])) == ["2", "0", "2"]


@pytest.mark.parametrize("matrix", [[[1, 1], [0, 1]], [[0, 0], [0, 1]], [[0.9, 0.1], [0, 1]]])
def test_other_matrices_are_not_one_hot(matrix):
    with pytest.raises(ls.SamplingError, match="Each sample needs one label"):
        ls.find_labels(np.array(matrix))


def test_a_list_of_dicts_has_columns():
    records = [{"label": n // 8, "patient": max(n, 6)} for n in range(10)]
    sampler = ls.ClassBalancedSampler(records, within="patient", batch_size=8)
    assert sampler.sample_probabilities()[7] == pytest.approx(0.25)
    with pytest.raises(ls.SamplingError, match="Their keys are 'label', 'patient'"):
        ls.find_labels(records, "site")


def test_the_error_gives_the_labels_to_pass():
    class Own(Dataset):
        def __init__(self):
            self.files, self.species = list("abcd"), np.array(NAMES)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.files[index], self.species[index]

    dataset = Own()
    with pytest.raises(ls.SamplingError, match="pass labels='species' if that is it") as error:
        ls.find_labels(dataset)
    loading = str(error.value).rpartition("labels=")[2].partition(", which")[0]
    assert found(dataset, "species") == found(eval(loading)) == NAMES
