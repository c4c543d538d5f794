"""Everything else that users wait for."""

import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, default_collate

import lightning_sampling as ls
from benchmarks.feeding import forking
from benchmarks.timing import (
    COLUMNS,
    best_of,
    drain,
    duration,
    heading,
    long_tailed,
    row,
    seconds,
    versus,
)
from lightning_sampling.data.images.dataset import ImageDataset, PackedStrings

duckdb.execute("SET enable_progress_bar = false")
ROOT = Path(__file__).resolve().parents[1]


def write_table(path, rows, features=32):
    columns = ", ".join(f"round(random() * 100, 4)::FLOAT AS x{at}" for at in range(features))
    duckdb.execute(
        f"COPY (SELECT {columns}, (range % 200 = 0)::INT AS label FROM range({rows})) TO ?",
        [str(path)],
    )


def write_mixed_table(path, rows):
    day = "DATE '2020-01-01' + (random() * 1500)::INT"
    columns = f"""round(random() * 1e4, 2) AS amount, (random() * 9)::INT AS visits,
        if(random() < 0.05, 'NA', round(random(), 3)::VARCHAR) AS score, random() < 0.3 AS urgent,
        'city ' || chr(97 + (random() * 9)::INT) AS city, 'shop ' || (random() * 40)::INT AS shop,
        {day} AS filed, strftime({day}, '%d/%m/%Y') AS paid, (random() < 0.01)::INT AS label"""
    duckdb.execute(f"COPY (SELECT {columns} FROM range({rows})) TO ?", [str(path)])


def with_pandas(path):
    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    labels = frame.pop("label")
    if "paid" in frame:
        for name, form in (("filed", "%Y-%m-%d"), ("paid", "%d/%m/%Y")):
            frame[name] = pd.to_datetime(frame[name], format=form).astype(np.int64)
        frame = pd.get_dummies(frame).fillna(0)
    train, rest = train_test_split(frame, test_size=0.3, stratify=labels)
    scaler = StandardScaler().fit(train)
    return [scaler.transform(part).astype(np.float32) for part in (train, rest)]


def with_ours(path):
    return ls.TableDataModule(str(path), "label").dataset("train")


def reading():
    heading("Reading", *COLUMNS)
    table = TensorDataset(
        torch.randn(200_000, 32), torch.from_numpy(np.resize(long_tailed(200_000, 10), 200_000))
    )
    nested = Subset(
        ConcatDataset([Subset(table, range(at, 200_000, 4)) for at in range(4)]), range(150_000)
    )
    for name, data in (("evaluate a table", table), ("evaluate through three wrappers", nested)):
        loaders = ls.EvaluationLoader(data, batch_size=1024), DataLoader(data, 1024)
        versus(name, "`DataLoader`", *best_of(3, *(partial(drain, loader) for loader in loaders)))
    works = partial(ls.find_labels, nested), lambda: [nested[at][1] for at in range(len(nested))]
    versus("labels through three wrappers", "a loop over the dataset", *best_of(2, *works))
    samples = [
        {"x": torch.rand(3, 32, 32), "box": np.ones(4), "y": at, "name": "a"} for at in range(64)
    ]
    works = (partial(collate, samples) for collate in (ls.Collate(), default_collate))
    versus("collate 64 dict samples", "`default_collate`", *best_of(30, *works))
    with tempfile.TemporaryDirectory() as folder:
        for write, rows, what, suffix in (
            (write_table, 2000, "32 numbers", ".csv"),
            (write_table, 200_000, "32 numbers", ".csv"),
            (partial(write_table, features=1000), 10_000, "1,000 numbers", ".csv"),
            (write_mixed_table, 500_000, "numbers, categories and dates", ".csv"),
            (write_table, 2_000_000, "32 numbers", ".parquet"),
        ):
            write(path := Path(folder, f"table{suffix}"), rows)
            times = best_of(3, partial(with_ours, path), partial(with_pandas, path))
            work = f"read, split and scale {rows:,} rows of {what}, {suffix}"
            targets = {200_000: 1.5, 10_000: 1}
            versus(work, "pandas and scikit-learn", *times, targets.get(rows))
        for at in range(100_000):
            (image := Path(folder, "images", str(at % 100), f"{at}.png")).parent.mkdir(
                parents=True, exist_ok=True
            )
            image.write_text(f"{at} {at}")
        works = (
            lambda: ls.ImageDataModule(f"{folder}/images").dataset("train"),
            lambda: [
                (path, path.parent.name) for path in sorted(Path(folder).glob("images/*/*.png"))
            ],
        )
        versus(
            "list 100,000 images, find copies, and split",
            "a sorted `Path.glob`",
            *best_of(2, *works),
        )


def decode_by_hand(path):
    """What torchvision's loader, `Resize` and `ToTensor` do."""
    image = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float() / 255


def decoding():
    heading("Decode an image to 224 pixels", *COLUMNS)
    photo = Image.fromarray(load_sample_image("china.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        for width, suffix in ((500, "jpg"), (4000, "jpg"), (500, "png")):
            photo.resize((width, width * 3 // 4)).save(path := f"{folder}/photo.{suffix}")
            data = ImageDataset("", [path], ls.ImageTransform(224))
            times = best_of(15, partial(data.__getitem__, 0), partial(decode_by_hand, path))
            versus(f"{width:,} x {width * 3 // 4:,}, .{suffix}", "Pillow by hand", *times)


# A child inherits its parent's peak memory, so a small go-between starts it.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def command(*arguments):
    """Seconds, and peak bytes of memory."""
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
        return list(map(float, subprocess.check_output(words, cwd=folder).split()))


def waiting():
    heading("Start-up and checkpoints", "Work", "Time", "Size")
    row("`train.py --help`", duration(command(ROOT / "train.py", "--help")[0]), "")
    row("`import lightning`, for scale", duration(command("-c", "import lightning")[0]), "")
    row(
        "`train.py sampler=priority`",
        duration(command(ROOT / "train.py", "sampler=priority")[0]),
        "",
    )
    for make in (ls.ClassBalancedSampler, ls.ClassPrioritySampler):
        sampler, file = make(long_tailed(), batch_size=256), io.BytesIO()
        took = seconds(lambda sampler=sampler, file=file: torch.save(sampler.state_dict(), file))
        row(f"save `{make.__name__}`, 3 million samples", duration(took), f"{file.tell():,} bytes")


def big_tables():
    heading(
        "`train.py` for one epoch of Parquet, 32 features, batch 8,192",
        "Rows",
        "Time",
        "Peak memory",
        "Over the feature matrix",
    )
    with tempfile.TemporaryDirectory() as folder:
        for rows in (2_000_000, 20_000_000):
            write_table(path := Path(folder, "table.parquet"), rows)
            options = (
                "data=table data.label=label sampler=priority trainer.max_epochs=1 "
                "data.batch_size=8192 model.net.hidden=[32]"
            )
            took, peak = command(ROOT / "train.py", f"data.path={path}", *options.split())
            row(
                f"{rows:,}",
                duration(took),
                f"{peak / 1e9:.2f} GB",
                f"{peak / (rows * 32 * 4):.2f}x",
            )


class PathsOnly(ImageDataset):
    def __getitem__(self, index):
        return len(self.paths[index]) + int(self.targets[index])


def private_megabytes(_):
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")) / 1e3


def worker_memory():
    heading(
        "A worker's private memory over a million image paths, decoding left out",
        "Paths kept in",
        "First batch",
        "Last batch",
    )
    paths = [f"images/class {at % 1000}/photograph {at}.jpg" for at in range(1_000_000)]
    for name, kept in (("one buffer (ours)", PackedStrings(paths)), ("a list", paths)):
        data = PathsOnly("", kept, abs, np.zeros(len(paths), np.uint16))
        used = list(
            ls.SamplingLoader(data, batch_size=4096, collate_fn=private_megabytes, **forking(1))
        )
        row(name, f"{used[0]:.0f} MB", f"{used[-1]:.0f} MB")
