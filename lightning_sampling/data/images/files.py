"""Find images and their labels: in class folders, in a list file, or by name from a table."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from lightning_sampling.data.list_files import read_lines
from lightning_sampling.data.splits import SPLITS, split_number
from lightning_sampling.errors import SamplingError, listing, warn_about_data
from lightning_sampling.labels.spelling import fold

EXTENSIONS = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif",
    ".ppm", ".pgm", ".jp2",
    # Pillow needs a plug-in for these. Without one they are named in an error, and not lost.
    ".heic", ".heif", ".jxl", ".dcm",
)  # fmt: skip


def list_images(root: str) -> list[str]:
    """Sorted paths below `root`, with "/" between folders. Hidden and other files are skipped."""
    if not os.path.isdir(root):
        raise SamplingError(f"There is no folder {root}. Check the path.")
    paths: list[str] = []
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        # A link back to a parent would list the same images again and again.
        folders[:] = [
            name for name in folders
            if not name.startswith((".", "__MACOSX")) and name != "@eaDir"  # Synology's thumbnails.
            and not here.is_relative_to(Path(folder, name).resolve())
        ]  # fmt: skip
        prefix = (Path(folder).relative_to(root).as_posix() + "/").removeprefix("./")
        paths += [
            prefix + name for name in files if name.lower().endswith(EXTENSIONS) and name[0] != "."
        ]
    if not paths:
        raise SamplingError(f"{root} holds no image. These endings count: {listing(EXTENSIONS)}.")
    return sorted(paths)


def split_folders(root: str) -> dict[str, str]:
    """`root` as the training folder, unless it has a train folder with classes of its own."""
    names = [
        entry.name for entry in os.scandir(root) if entry.is_dir() and entry.name[0] not in "._"
    ]
    numbers = {split_number(name): name for name in names}
    if 0 not in numbers or not any(
        entry.is_dir() and entry.name[0] != "." for entry in Path(root, numbers[0]).iterdir()
    ):
        return {"train": root}
    if others := sorted(set(names) - {numbers.get(at) for at in range(len(SPLITS))}):
        warn_about_data(
            f"Only the train, val and test folders of {root} are used, not {listing(others, 5)}."
        )
    return {
        split: os.path.join(root, numbers[at]) for at, split in enumerate(SPLITS) if at in numbers
    }


def read_class_folders(root: str) -> tuple[list[str], list[str]]:
    paths = list_images(root)
    if loose := [path for path in paths if "/" not in path]:
        raise SamplingError(
            f"{len(loose):,} image(s) in {root} are in no class folder, and so have no label: "
            f"{listing(loose, 5)}. Move each into a folder named for its class."
        )
    return paths, [path.partition("/")[0] for path in paths]


def read_list_file(path: str, root: str) -> tuple[list[str], list[str]]:
    """Lines of `path label`, as in ImageNet-LT. The path may contain spaces."""
    rows = [line.rsplit(maxsplit=1) for line in read_lines(path)]
    if not rows:
        raise SamplingError(f"{path} lists no image.")
    if bare := [
        " ".join(row) for row in rows if len(row) < 2 or row[1].lower().endswith(EXTENSIONS)
    ]:
        raise SamplingError(
            f"{len(bare):,} line(s) of {path} have no label: {listing(bare, 5)}. Write each as "
            "'path label'. For a table, give the columns as label and file."
        )
    paths = [name.strip('"').replace("\\", "/") for name, _ in rows]
    # Places-LT's paths begin with a slash, though they are relative to the root.
    paths = [n.lstrip("/") if n[0] == "/" and not os.path.isfile(n) else n for n in paths]
    _refuse_missing([name for name in paths if not os.path.isfile(os.path.join(root, name))], root)
    return paths, [label for _, label in rows]


def join_by_name(names: Iterable[str], root: str) -> list[str]:
    """Find each image by its path below `root` or its file name, with or without the ending."""
    images = list_images(root)
    exact = set(images)
    wanted = [name.strip().replace("\\", "/").removeprefix("./") for name in names]
    matches = _matches(images, {fold(name) for name in wanted if name not in exact})
    found = [
        [name] if name in exact else matches.get(fold(name)) or _outside(name, root)
        for name in wanted
    ]
    _refuse_missing([name for name, paths in zip(wanted, found, strict=True) if not paths], root)
    if twice := next((paths for paths in found if len(paths) > 1), None):
        raise SamplingError(
            f"One name in the table fits {listing(twice, 5)}: give its path below {root}."
        )
    paths = [path for (path,) in found]
    if unlabelled := sorted(exact.difference(paths)):
        warn_about_data(
            f"{len(unlabelled):,} image(s) in {root} have no row in the table, and are not "
            f"used: {listing(unlabelled, 5)}."
        )
    return paths


def _matches(images: Sequence[str], wanted: set[str]) -> dict[str, list[str]]:
    matches: dict[str, list[str]] = defaultdict(list)
    for image in images if wanted else ():
        path = fold(image)
        name = path.rpartition("/")[2]
        for key in wanted.intersection(
            (path, path.rpartition(".")[0], name, name.rpartition(".")[0])
        ):
            matches[key].append(image)
    return matches


def _outside(name: str, root: str) -> list[str]:
    """A path that is absolute, or has an ending that the listing passes over."""
    path = os.path.join(root, name)
    return [Path(os.path.relpath(path, root)).as_posix()] if os.path.isfile(path) else []


def _refuse_missing(missing: Sequence[str], root: str) -> None:
    if missing:
        raise SamplingError(
            f"{len(missing):,} listed image(s) are not in {root}: {listing(missing, 5)}. "
            "Set root to the folder that the names are relative to, or remove these rows."
        )
