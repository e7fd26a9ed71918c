"""Images in a folder per class, and torchvision's data sets."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from platformdirs import user_cache_path

from fuaudit.arrays import Array
from fuaudit.data.dataset import Dataset, from_arrays
from fuaudit.data.sizes import check_values
from fuaudit.errors import InputError, reading
from fuaudit.usercode import running

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif"}
TORCHVISION = {
    "torchvision:mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}


def _image_files(folder: Path, follows_links: bool) -> Iterator[Path]:
    """A class's own folder is read even if it is a link."""
    visited = {folder.resolve(): folder}
    for top in sorted(path for path in folder.iterdir() if path.is_dir() and _is_shown(path.name)):
        for place, inner, names in os.walk(top, onerror=_unreadable, followlinks=follows_links):
            first = visited.setdefault(Path(place).resolve(), Path(place))
            if first != Path(place):
                raise InputError(
                    f"{place}: is the same folder as {first}, so its images would count twice. "
                    "Remove the link."
                )
            inner[:] = sorted(filter(_is_shown, inner))
            files = (Path(place, name) for name in filter(_is_shown, names))
            yield from (path for path in files if path.suffix.lower() in SUFFIXES)


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__"))


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Check that folder.")


def read_image_folder(folder: Path, follows_links: bool = True) -> Dataset:
    files = sorted(_image_files(folder, follows_links))
    loose = any(path.suffix.lower() in SUFFIXES for path in folder.iterdir())
    if loose or not files:
        raise InputError(f"{folder}: put every image in a folder that is named after its class.")
    # Headers first, so that too many pixels are refused before any is decoded.
    sizes = []
    for path in files:
        with reading(path, "an image"), Image.open(path) as image:
            if image.mode in ("I", "F") or image.mode.startswith("I;"):
                raise InputError(f"{path}: has more than 8 bits. Give the images as an .npz file.")
            sizes.append(image.size)
    check_values(str(folder), len(files), sum(w * h for w, h in sizes) * 3 // len(files))
    images = np.empty(len(files), object)
    for at, path in enumerate(files):
        with reading(path, "an image"), Image.open(path) as image:
            images[at] = np.asarray(image.convert("RGB"))
    if all((image == image[..., :1]).all() for image in images):
        images = np.fromiter((image[..., 0] for image in images), object)
    labels = pd.Series([path.relative_to(folder).parts[0] for path in files], name="y")
    pixels: Array = np.stack(list(images)) if len(set(sizes)) == 1 else images
    return Dataset(str(folder), pixels, labels)


def torchvision_name(source: str) -> tuple[str, bool] | None:
    """For `cifar10` or `torchvision:CIFAR10:test`: torchvision's class, and its `train`."""
    name = source.lower().removesuffix(":test")
    for known, kind in TORCHVISION.items():
        if name in (known, f"torchvision:{known}", f"torchvision:{kind.lower()}"):
            return kind, name == source.lower()
    return None


def read_torchvision(source: str, kind: str, train: bool) -> Dataset:
    from torchvision import datasets

    root = Path(os.environ.get("FUAUDIT_DATA") or user_cache_path("fuaudit") / "data")
    with running(source, f"Without a network, set FUAUDIT_DATA to a copy's root, not {root}."):
        data = getattr(datasets, kind)(root, train=train, download=True)
    return from_arrays(source, np.asarray(data.data), np.asarray(data.targets))
