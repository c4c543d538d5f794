"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT licence): find or download its four files."""

import gzip
import hashlib
import os
import shutil
import urllib.request
import zlib
from http.client import IncompleteRead
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError

URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
# Of the unpacked contents, because Debian compresses the same data differently.
SHA256 = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
DEBIAN_ROOT = Path("/usr/share/datasets/fashion-mnist")


def default_root() -> Path:
    return (
        DEBIAN_ROOT
        if DEBIAN_ROOT.is_dir()
        else Path.home() / ".cache/lightning_sampling/fashion-mnist"
    )


def download(root: Path, url: str = URL) -> None:
    """Fetch the files that are absent. One takes its name only once it is whole and checked."""
    for name in (name for name in SHA256 if not (root / name).exists()):
        partial = root / f"{name}.{os.getpid()}.part"
        try:
            root.mkdir(parents=True, exist_ok=True)
            with (
                urllib.request.urlopen(f"{url}/{name}", timeout=60) as response,
                partial.open("wb") as file,
            ):
                size = int(response.headers.get("Content-Length", 0))
                with tqdm.wrapattr(response, "read", total=size, desc=name, disable=None) as source:
                    shutil.copyfileobj(source, file)
            if partial.stat().st_size < size:
                raise IncompleteRead(b"")
            _unpack(partial, name, f"{url}/{name}", "Run again, or set root to a folder with it.")
            partial.replace(root / name)
        except IncompleteRead as error:
            raise SamplingError(f"The download of {url}/{name} was cut off. Run again.") from error
        except OSError as error:
            raise SamplingError(
                f"Cannot download {url}/{name} to {root} ({error}). Set root to a folder with the "
                "four files; Debian's package dataset-fashion-mnist has them."
            ) from error
        finally:
            partial.unlink(missing_ok=True)


def read(root: Path, part: str) -> tuple[Array, Array]:
    """The images and labels of "train" or "t10k". An IDX header is 4 bytes, plus 4 an axis."""
    images, labels = (
        np.frombuffer(_unpack(root / name, name), np.uint8, offset=4 + 4 * axes)
        for name, axes in ((f"{part}-images-idx3-ubyte.gz", 3), (f"{part}-labels-idx1-ubyte.gz", 1))
    )
    return images.reshape(-1, 1, 28, 28), labels.astype(np.int64)


def _unpack(
    path: Path, name: str, origin: str = "", fix: str = "Delete it, and run again."
) -> bytes:
    damaged = SamplingError(f"{origin or path} fails the checksum of Fashion-MNIST's {name}. {fix}")
    try:
        contents = gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged from error
    if hashlib.sha256(contents).hexdigest() != SHA256[name]:
        raise damaged
    return contents
