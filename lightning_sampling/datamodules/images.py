"""A DataModule for image files."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lightning_sampling.data.images import files as image_files
from lightning_sampling.data.images.cache import ImageCache
from lightning_sampling.data.images.checks import identical_files, naming, unreadable
from lightning_sampling.data.images.dataset import ImageDataset, PackedStrings
from lightning_sampling.data.images.transform import ImageTransform
from lightning_sampling.data.splits import SPLITS
from lightning_sampling.data.tables.collection import TableFormat, Tables
from lightning_sampling.data.ties import refuse_same_file
from lightning_sampling.datamodules.splitting import SplitData, SplitDataModule, targets_of
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.strata import Rows
from lightning_sampling.errors import SamplingError, listed, listing, number, warn_about_data
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.trainers import rank_options
from lightning_sampling.labels.columns import LabelColumns
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.multilabel import MultiLabels
from lightning_sampling.labels.spelling import fold, name_classes
from lightning_sampling.loading.workers import default_workers

_FEWEST_FOR_WORKERS = 500


class ImageDataModule(SplitDataModule):
    """Serves (image, label) pairs.

    Args:
        path: a folder of class folders, a list file of `path label` lines, or a table.
        root: what a list's or a table's file names are relative to; by default the folder it is in.
        label, file: for a table, its columns of classes and of file names.
        group, time, split: for a table, the column to split by.
        val_path, test_path: separate folders, lists or tables for those splits.
        predict_path: a folder of images to predict, or one image.
        transform, eval_transform: from a Pillow image to a tensor; by default `ImageTransform()`.
        mode: "RGB", or "L" for greyscale.
        white: the brightest value of images with over 8 bits; by default 65535, or 1 for floats.
        verify: decode every image before a fit, and name all that cannot be read.
        cache_gb: each machine's memory for decoded images, if the transform is `ImageTransform`.
        num_workers: by default chosen for the machine, again for `ImageTransform` alone.
        label_separator, unlabelled, exact_labels, encoding, date_order: as in `TableDataModule`.
        options: as in `SplitDataModule`.
    """

    def __init__(
        self,
        path: str | None = None,
        root: str | None = None,
        *,
        label: str | Sequence[str] | None = None,
        label_separator: str | None = None,
        unlabelled: str = "refuse",
        file: str = "file",
        group: str | None = None,
        time: str | None = None,
        split: str | None = None,
        val_path: str | None = None,
        test_path: str | None = None,
        predict_path: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        mode: str = "RGB",
        white: float | None = None,
        verify: bool = True,
        cache_gb: float = 2,
        num_workers: int | None = None,
        exact_labels: bool = False,
        encoding: str = "utf-8",
        date_order: str | None = None,
        **options: Any,
    ) -> None:
        self._transforms = transform or ImageTransform(), eval_transform or ImageTransform()
        if transform is not None and eval_transform is None:
            raise SamplingError("transform is for training alone: give eval_transform as well.")
        super().__init__(num_workers=num_workers or 0, **options)
        self.cache_gb, self._chooses_workers = number("cache_gb", cache_gb), num_workers is None
        self._caches: dict[str, ImageCache] = {}
        given = {"train": path, "val": val_path, "test": test_path}
        self.paths = {split: os.path.expanduser(path) for split, path in given.items() if path}
        self.root, self.predict_path, self.mode, self.white = root, predict_path, mode, white
        self.label = LabelColumns(listed(label), label_separator, exact_labels, unlabelled)
        self.file, self._unverified = file, verify
        self._columns: dict[str, Ints] = {}
        self.split_by = {"group": group, "time": time, "split": split}
        self.format = TableFormat(encoding, date_order=date_order)

    def keep_first_defaults(self) -> None:
        super().keep_first_defaults()
        self.label = replace(self.label, separator=self.label.separator or "")
        if isinstance(transform := self._transforms[0], ImageTransform) and transform.augment:
            transform = copy(transform)
            transform.mirror = transform.crops_original = True
            self._transforms = transform, self._transforms[1]

    def setup(self, stage: str | None = None) -> None:
        if self._unverified and stage in (None, "fit"):
            files, ranks = self.whole.dataset, rank_options(self.trainer)
            own = range(ranks["rank"] or 0, len(files), ranks["num_replicas"] or 1)
            found = gather_objects(self.trainer, unreadable([files[at] for at in own], self.white))
            if broken := {path: fault for faults in found for path, fault in faults.items()}:
                raise SamplingError(naming(broken))
            self._unverified = False
        super().setup(stage)
        if stage in (None, "fit"):  # Before the sanity check starts validation's workers.
            self._attach_caches()

    def train_dataloader(self) -> Any:
        loader = super().train_dataloader()
        self._attach_caches()  # A reload builds the training set again.
        return loader

    def _attach_caches(self) -> None:
        self._cache("train", self.sampler)
        self._cache("val", None)

    def teardown(self, stage: str | None = None) -> None:
        super().teardown(stage)
        for split in self._caches.keys() & self._datasets.keys():
            self._datasets[split].dataset.cache = None
        self._caches.clear()

    def _cache(self, split: str, sampler: Any) -> None:
        """Give a set the memory that is left, for the images that are drawn most often."""
        images = getattr(self.dataset(split), "dataset", None)
        own = images.own_transform if isinstance(images, ImageDataset) else None
        if images is None or own is None or own.crops_original:
            return
        if split not in self._caches or self._caches[split].recipe != own.recipe:
            self._caches.pop(split, None)
            shape = own.shrunk_size, own.shrunk_size, len(self.mode)
            left = self.cache_gb * 1e9 / self._ranks_a_machine()
            left -= sum(cache.nbytes for cache in self._caches.values())
            rows = np.asarray(self.dataset(split).indices)
            most = int(max(left, 0) // np.prod(shape))
            if sampler is not None and len(rows) > most:
                rows = rows[self._most_drawn_first(sampler, rows)]
            self._caches[split] = ImageCache(len(images), rows[:most], shape, own.recipe)
        images.cache = self._caches[split]

    def _most_drawn_first(self, sampler: Any, rows: Ints) -> Ints:
        """Of equals, those of rare classes, which a schedule will come to favour."""
        labels = self.whole.labels
        sizes = labels.counts[labels.codes[rows]] if isinstance(labels, Labels) else 0 * rows
        return np.lexsort((sizes, -sampler.sample_probabilities().astype(np.float32)))

    def _options_of_loaders(self, dataset: Any) -> dict[str, Any]:
        """Other code may not bear a worker: it may use the GPU, or keep counts."""
        is_ours = all(type(transform) is ImageTransform for transform in self._transforms)
        if not self._chooses_workers or not is_ours or self.loader_options.get("collate_fn"):
            return self.loader_options
        chosen = (
            default_workers(self._ranks_a_machine()) if len(dataset) >= _FEWEST_FOR_WORKERS else {}
        )
        return chosen | {k: v for k, v in self.loader_options.items() if v or k != "num_workers"}

    def _ranks_a_machine(self) -> int:
        return 1 if self.trainer is None else self.trainer.num_devices

    def load(self) -> SplitData:
        if "train" not in self.paths:
            raise SamplingError(
                "Images need path=..., a folder of class folders, a list file or a table."
            )
        if not self.label.names and (any(self.split_by.values()) or self.label.separator):
            raise SamplingError(
                "group, time, split and label_separator are for columns: give a table, with "
                "label=COLUMN."
            )
        refuse_same_file(self.paths)
        files, labels, rows = self._read_tables() if self.label.names else self._read_listed()
        if len(self.paths) > 1 or not os.path.isdir(self.paths["train"]):
            _refuse_repeats(list(map(os.path.abspath, files)))
        return SplitData(PackedStrings(files), labels, rows)

    def build_dataset(self, split: str) -> Any:
        if split != "predict" or (path := self.predict_path) is None:
            return super().build_dataset(split)
        if os.path.isfile(path):
            return self._images("", [path])
        return self._images(path, PackedStrings(_readable_images(path, self.white)))

    def _part(self, rows: Any, for_training: bool) -> Any:
        whole = self._images("", self.whole.dataset, for_training)
        whole.targets, whole.classes = targets_of(self.whole.labels)
        whole.columns = self._columns
        return Subset(whole, rows)

    def _images(self, root: str, files: Sequence[str], for_training: bool = False) -> ImageDataset:
        transform = self._transforms[not for_training]
        return ImageDataset(root, files, transform, mode=self.mode, white=self.white)

    def identifiers(self, split: str, at: Rows = slice(None)) -> dict[str, Sequence[Any]]:
        files = self.dataset(split).paths if split == "predict" else self.whole.dataset
        rows = np.arange(len(files)) if split == "predict" else self.rows(split)
        return {"file": [files[row] for row in rows[at]]}

    def _root_of(self, path: str) -> str:
        return os.path.expanduser(self.root) if self.root else os.path.dirname(path) or "."

    def _read_listed(self) -> tuple[list[str], Labels, dict[str, Any]]:
        paths, in_folders = self.paths, os.path.isdir(self.paths["train"])
        if in_folders:
            found = image_files.split_folders(paths["train"])
            paths = found | paths | {"train": found["train"]}
        texts: list[str] = []
        files, given = [], []
        for split, path in paths.items():
            if os.path.isdir(path):
                root, (names, classes) = path, image_files.read_class_folders(path)
            elif path.lower().endswith((".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")):
                raise SamplingError(
                    f"{path} is a table: name its columns with label=... and file=..."
                )
            else:
                root = self._root_of(path)
                names, classes = image_files.read_list_file(path, root)
            files += _below(root, names)
            # A list's labels are merged by name_classes, which takes folders' names as they are.
            texts += _spelt_as(texts, classes) if in_folders and not self.label.exact else classes
            given.append(np.full(len(names), SPLITS.index(split), np.uint8))
        spelt = encode(texts)
        labels = name_classes(
            spelt.classes, spelt.codes, paths["train"], self.label.exact or in_folders
        )
        rows = self.splitter(labels, given=np.concatenate(given), ties=self._ties(files))
        return files, labels, rows

    def _read_tables(self) -> tuple[list[str], Labels | MultiLabels, dict[str, Any]]:
        expected, habits = [*self.label.names, self.file], dict[str, Any]()
        tables = Tables(
            {
                split: self.format.open(path, expected, habits, split == "train")
                for split, path in self.paths.items()
            }
        )
        tables.skip_unlabelled(self.label)
        labels, root = tables.labels(self.label), self._root_of(self.paths["train"])
        files = _below(root, image_files.join_by_name(tables.cells(self.file).to_pylist(), root))
        self._columns = {name: tables.identities(name) for name in listed(self.split_by["group"])}
        return files, labels, tables.split(self.splitter, labels, self.split_by, self._ties(files))

    def _ties(self, files: Sequence[str]) -> dict[str, Ints]:
        return {"their image": identical_files(files)} if self.keep_together else {}


def _readable_images(folder: str, white: float | None) -> list[str]:
    names = image_files.list_images(folder)
    if len(broken := unreadable(_below(folder, names), white)) == len(names):
        raise SamplingError(naming(broken))
    if broken:
        warn_about_data(f"{naming(broken)} The others get their predictions.")
    return [name for name in names if os.path.join(folder, name) not in broken]


def _below(root: str, names: Sequence[str]) -> list[str]:
    base = os.path.join(root, "")
    return [name if os.path.isabs(name) else base + name for name in names]


def _spelt_as(earlier: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The folder test/Cat holds the class of train/cat."""
    known = dict.fromkeys(earlier)
    by_fold = {fold(name): name for name in known}
    respelt = {name: by_fold.get(fold(name), name) for name in set(classes) - known.keys()}
    return [respelt.get(name, name) for name in classes]


def _refuse_repeats(files: Sequence[str]) -> None:
    """An image that is listed twice could be trained on and tested on."""
    if len(set(files)) < len(files):
        repeated = [file for file, count in Counter(files).items() if count > 1]
        raise SamplingError(
            f"{len(repeated):,} image(s) are listed twice: {listing(repeated, 5)}. Keep one each."
        )
