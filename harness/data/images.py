"""Folders of images, with one folder for each class."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from harness.data import labels
from harness.data.assembly import allocate, assemble, refuse_keys_for_other_data
from harness.data.dataset import Array, Dataset
from harness.data.encoding import describe_inputs
from harness.errors import InputError, cause, located
from harness.suite.task import Task

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
LONGEST_DEFAULT_SIDE = 64
_PART_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX")) and name.lower() not in (
        "thumbs.db",
        "desktop.ini",
    )


def files_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images at any depth, and the other files."""
    found, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = [f for f in folders if _is_shown(f) and Path(root, f).resolve() not in seen]
        found += [Path(root, name) for name in names if _is_shown(name)]
    found.sort()
    images = [path for path in found if path.suffix.lower() in SUFFIXES]
    return images, [path for path in found if path.suffix.lower() not in SUFFIXES]


def dataset_from_images(task: Task, sources: Mapping[str, Path]) -> Dataset:
    with located(sources["train"].name):
        refuse_keys_for_other_data(task, "a folder of images")
    notes: list[str] = []
    parts = {part: _by_class(folder, notes) for part, folder in _parts(sources, notes).items()}
    # Alphabetical, as keras.utils.image_dataset_from_directory numbers them.
    classes = sorted({name for part in parts.values() for name in part})
    _refuse_other_spellings(parts)
    files = [path for part in parts.values() for paths in part.values() for path in paths]
    position = {name: index for index, name in enumerate(classes)}
    codes = [position[name] for p in parts.values() for name, paths in p.items() for _ in paths]
    counts = {name: sum(map(len, part.values())) for name, part in parts.items()}
    with located(sources["train"].name):
        target = labels.from_classes(task, np.array(codes), classes)
    images = read_images(files, _shape(task, files[: counts["train"]], notes))
    encoding = describe_inputs("images", (images,))
    return assemble(task, (images,), target, counts, "images", tuple(notes), encoding=encoding)


def _parts(sources: Mapping[str, Path], notes: list[str]) -> dict[str, Path]:
    """A folder that holds train/ and test/ holds parts, not classes of those names."""
    inner = [p for p in sorted(sources["train"].iterdir()) if p.is_dir() and _is_shown(p.name)]
    found = {_PART_FOLDERS[p.name.lower()]: p for p in inner if p.name.lower() in _PART_FOLDERS}
    # There may be a class of trains, but it would have no folders of its own.
    if "train" not in found or not any(path.is_dir() for path in found["train"].iterdir()):
        return dict(sources)
    notes.append(
        f"Read as parts, not as classes: {labels.listed([p.name for p in found.values()])}."
    )
    if "test" in found and not any(path.is_dir() for path in found["test"].iterdir()):
        notes.append(f'The images in "{found.pop("test").name}" have no classes, and are left out.')
    found |= {part: folder for part, folder in sources.items() if part != "train"}
    return {part: found[part] for part in ("train", "validation", "test") if part in found}


def _by_class(folder: Path, notes: list[str]) -> dict[str, list[Path]]:
    images, others = files_under(folder)
    classes: dict[str, list[Path]] = {}
    for path in images:
        name, *inside = path.relative_to(folder).parts
        if inside:
            classes.setdefault(name, []).append(path)
        else:
            others.append(path)
    if not classes:
        raise InputError(
            f"{folder.name}: holds no folders of images. Give each class one, as in "
            f"{folder.name}/cat/1.jpg."
        )
    if others:
        names = [path.relative_to(folder).as_posix() for path in others]
        notes.append(f"Left out, as not images in a class's folder: {labels.listed(names, 3)}.")
    return classes


def _refuse_other_spellings(parts: dict[str, dict[str, list[Path]]]) -> None:
    usual = {labels.spelling_key(name): name for name in parts["train"]}
    for part, classes in parts.items():
        for name in classes.keys() - parts["train"].keys():
            if other := usual.get(labels.spelling_key(name)):
                raise InputError(f'the {part} folder "{name}" is "{other}" in training. Rename it.')


def _shape(task: Task, files: Sequence[Path], notes: list[str]) -> tuple[int, int, int]:
    sizes, colour = Counter[tuple[int, int]](), False
    for path in files if task.image_size is None or task.channels is None else ():
        try:
            with Image.open(path) as image:
                sizes[image.height, image.width] += 1
                colour |= image.mode not in _GREY_MODES
        except _UNREADABLE as error:
            raise _unreadable(path, error) from None
    channels = task.channels or (3 if colour else 1)
    if task.image_size is not None:
        return task.image_size[0], task.image_size[-1], channels
    size = sizes.most_common(1)[0][0]
    shrink = min(1, LONGEST_DEFAULT_SIDE / max(size))
    height, width = (max(1, round(side * shrink)) for side in size)
    if shrink < 1 or len(sizes) > 1:
        notes.append(f"Images are resized to {height} by {width}. Set image_size to change that.")
    return height, width, channels


def read_images(files: Sequence[Path], shape: Sequence[int]) -> Array:
    """8-bit images of one height, width and number of channels."""
    images = allocate((len(files), *shape), "uint8", "Set a smaller image_size.")

    def read(index: int) -> None:
        try:
            images[index] = _pixels(files[index], *shape)
        except _UNREADABLE as error:
            raise _unreadable(files[index], error) from None

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        list(threads.map(read, range(len(files))))
    return images


def _pixels(path: Path, height: int, width: int, channels: int) -> Array:
    with Image.open(path) as opened:
        # A large JPEG decodes many times faster at a fraction of its size.
        opened.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        raise ValueError("its floating-point pixels have no known range")
    if image.mode.startswith("I"):
        # Pillow would clip 16 bits to 8, and not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, channels)


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = "" if isinstance(error, UnidentifiedImageError) else f" ({cause(error)})"
    return InputError(f"{path}: cannot be read as an image{reason}. Replace or remove it.")
