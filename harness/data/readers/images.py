"""Folders of images, with one folder for each class."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from harness.data import labels
from harness.data.dataset import Array, Dataset, describe_inputs
from harness.data.readers.assembly import (
    allocate,
    assemble,
    from_classes,
    part_named,
    refuse_keys_for_other_data,
)
from harness.errors import InputError, cause, located
from harness.suite.task import Task

_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm")
SUFFIXES = (*_DEEP_SUFFIXES, ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".ppm")
LONGEST_DEFAULT_SIDE = 64
_LITTER = ("thumbs.db", "desktop.ini")
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX")) and name.lower() not in _LITTER


def files_under(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the images at any depth, and the other files."""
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
        target = from_classes(task, np.array(codes), classes)
    shape = _shape(task, files[: counts["train"]], notes)
    bit_depth = _bit_depth(files, notes)
    images = read_images(files, shape, bit_depth)
    encoding = describe_inputs("images", (images,), bit_depth=bit_depth)
    return assemble(task, (images,), target, counts, "images", tuple(notes), encoding=encoding)


def _folders_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and _is_shown(path.name)]


def _parts(sources: Mapping[str, Path], notes: list[str]) -> dict[str, Path]:
    """Returns each part's folder. Folders named train/ and test/ are parts, not classes."""
    root = sources["train"]
    inner = {path: part_named(path.name) for path in _folders_in(root)}
    # There may be a class of trains, but it would have no folders of its own.
    if not any(part == "train" and _folders_in(path) for path, part in inner.items()):
        return dict(sources)
    found: dict[str, Path] = {}
    for path, part in inner.items():
        if part is None:
            notes.append(f'Left out the folder "{path.name}": it is not train, val or test.')
        elif part != "train" and part in sources:
            notes.append(f'Left out the folder "{path.name}": {part}_data takes its place.')
        elif part == "test" and not _folders_in(_unwrapped(path)):
            notes.append(f'The images in "{path.name}" have no classes, and are left out.')
        elif found.setdefault(part, path) != path:
            raise InputError(
                f'{root.name}: "{found[part].name}" and "{path.name}" both name the {part} part. '
                "Merge them, or move one away."
            )
    notes.append(
        f"Read as parts, not as classes: {labels.listed([p.name for p in found.values()])}."
    )
    found = {**sources, **{part: _unwrapped(path) for part, path in found.items()}}
    return {part: found[part] for part in ("train", "validation", "test") if part in found}


def _unwrapped(folder: Path) -> Path:
    """Returns the inner folder of train/train/, which unpacking train.zip often gives."""
    return folder / folder.name if _folders_in(folder) == [folder / folder.name] else folder


def _refuse_parts_as_classes(folder: Path, classes: Collection[str]) -> None:
    inner = Counter(path.name for name in classes for path in _folders_in(folder / name))
    shared = [name for name, count in inner.items() if count > max(1, len(classes) / 2)]
    if len(shared) > 1:
        raise InputError(
            f"{folder.name}: {labels.listed(list(classes), 3)} hold the same folders "
            f"({labels.listed(shared, 3)}), so either may be the classes. Name the outer ones "
            "train, val and test, or put each image directly in the folder of its class."
        )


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
    _refuse_parts_as_classes(folder, classes)
    if empty := [path.name for path in _folders_in(folder) if path.name not in classes]:
        notes.append(f"Left out, as folders with no images: {labels.listed(empty)}.")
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
        with _opened(path) as image:
            sizes[image.height, image.width] += 1
            colour |= image.mode not in _GREY_MODES
    channels = task.channels or (3 if colour else 1)
    if task.image_size is not None:
        return task.image_size[0], task.image_size[-1], channels
    size = sizes.most_common(1)[0][0]
    shrink = min(1, LONGEST_DEFAULT_SIDE / max(size))
    height, width = (max(1, round(side * shrink)) for side in size)
    if shrink < 1 or len(sizes) > 1:
        notes.append(f"Images are resized to {height} by {width}. Set image_size to change that.")
    return height, width, channels


def _bit_depth(files: Sequence[Path], notes: list[str]) -> int:
    """Returns the bits that 16-bit images use. One depth for all keeps a dark image dark."""
    peaks = []
    for path in (path for path in files if path.suffix.lower() in _DEEP_SUFFIXES):
        with _opened(path) as image:
            if image.mode.startswith("I"):
                peaks.append(int(np.asarray(image).max()))
    depth = next((bits for bits in _BIT_DEPTHS if peaks and max(peaks) < 2**bits), 16)
    if depth < 16:
        notes.append(f"The 16-bit images use {depth} bits, so {2**depth - 1:,} is white.")
    return depth


def read_images(files: Sequence[Path], shape: Sequence[int], bit_depth: int) -> Array:
    """Returns 8-bit images of one height, width and number of channels."""
    images = allocate((len(files), *shape), "uint8", "Set a smaller image_size.")

    def read(index: int) -> None:
        with _opened(files[index]) as image:
            images[index] = _pixels(image, bit_depth, *shape)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        list(threads.map(read, range(len(files))))
    return images


def _pixels(image: Image.Image, bit_depth: int, height: int, width: int, channels: int) -> Array:
    # A large JPEG decodes many times faster at a fraction of its size.
    image.draft(None, (2 * max(height, width),) * 2)
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its floating-point pixels have no known range")
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if int(levels.max()) >= 2**bit_depth:
            raise ValueError(
                f"its pixels reach {levels.max():,}, and white is {2**bit_depth - 1:,}"
            )
        # Pillow would clip 16 bits to 8, and not scale them.
        image = Image.fromarray((levels >> (bit_depth - 8)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, channels)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except _UNREADABLE as error:
        reason = "" if isinstance(error, UnidentifiedImageError) else f" ({cause(error)})"
        message = f"{path}: cannot be read as an image{reason}. Replace or remove it."
        raise InputError(message) from None
