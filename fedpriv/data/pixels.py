"""Image files as uint8 pixels of one size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fedpriv.data.own import image_space
from fedpriv.data.pictures import FORMATS, Files, Pictures
from fedpriv.data.prepare import Stored, check_size
from fedpriv.errors import UserError
from fedpriv.space import Space

_USUAL_SIDE, _LARGEST_KEPT = 64, 128
_SAMPLE = 200
# Pillow's decoders raise all of these for a damaged file.
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def decoded(
    keys: Pictures, where: object, files: Files, parts: Sequence[Stored], notes: list[str]
) -> tuple[Space, list[Stored]]:
    """The training and the test part, with pixels in place of the records' numbers in `x`."""
    shape = _shape(keys, files, parts[-1].x[:_SAMPLE])
    check_size(where, 4 * sum(len(part.x) for part in parts) * int(np.prod(shape)))
    changes: Counter[str] = Counter()
    filled = []
    for part in parts:
        x = np.empty((len(part.x), *shape), np.uint8)
        for at, number in enumerate(part.x.tolist()):
            with _opened(files, number) as image:
                x[at] = _pixels(image, shape, changes)
        filled.append(replace(part, x=x))
    notes += [f"{count:,} image(s) {change}." for change, count in changes.items()]
    return image_space(shape, keys.mean, keys.std), filled


def _shape(keys: Pictures, files: Files, public: NDArray[np.int64]) -> tuple[int, int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    is_gray = True
    for number in public.tolist():
        with _opened(files, number) as image:
            is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes[image.size if is_on_its_side else (image.height, image.width)] += 1
            is_gray &= _is_gray(image)
    ((usual, count),) = sizes.most_common(1)
    size = keys.size or (usual if 2 * count > len(public) and max(usual) <= _LARGEST_KEPT else _USUAL_SIDE)
    height, width = (size, size) if isinstance(size, int) else size
    return height, width, keys.channels or (1 if is_gray else 3)


@contextmanager
def _opened(files: Files, number: int) -> Iterator[Image.Image]:
    name, file = files(number)
    try:
        with Image.open(file, formats=FORMATS) as image:
            yield image
    except _UNREADABLE as error:
        raise UserError(
            f"{name} cannot be read as an image ({error}). Remove it, or save it again as PNG or JPEG."
        ) from error


def _pixels(image: Image.Image, shape: tuple[int, int, int], changes: Counter[str]) -> NDArray[np.uint8]:
    """As a viewer shows the image."""
    height, width, channels = shape
    size = image.size
    if image.format != "MPO" and getattr(image, "is_animated", False):  # a phone's MPO is a photo and its previews
        raise ValueError("it has several frames")
    image.draft(None, (2 * max(shape), 2 * max(shape)))  # a large JPEG decodes several times faster at a smaller size
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
        changes["were turned as their EXIF tags say"] += 1
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        changes["were scaled from 16 bits to 8"] += 1
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels are 32-bit numbers, which do not say what is white")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        changes["with transparency were laid over white"] += 1
    if channels == 1 and not _is_gray(image):
        changes["lost their colors; data.channels=3 keeps them"] += 1
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height) or sorted(size) != sorted(image.size):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        changes[f"were scaled and cropped to {height} x {width}; see data.size"] += 1
    return np.asarray(image).reshape(shape)


def _is_gray(image: Image.Image) -> bool:
    if Image.getmodebase(image.mode) == "L":
        return True
    colors = np.asarray(image.convert("RGBA").resize((32, 32), Image.Resampling.NEAREST))[..., :3]
    return bool((colors == colors[..., :1]).all())
