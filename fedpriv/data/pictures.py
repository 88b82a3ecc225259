"""Pillow images as uint8 pixels of one size."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from pydantic import Field

from fedpriv.data.own import Mean, OwnData, Std, image_space
from fedpriv.data.prepare import Stored, check_size
from fedpriv.errors import UserError
from fedpriv.space import Space

Side = Annotated[int, Field(ge=1, le=4096)]
Opener = Callable[[int], Image.Image]  # a record's image, from its number

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # and none that Pillow hands to another program
USUAL_SIDE, LARGEST_KEPT = 64, 128
_SAMPLE = 200
# Pillow's decoders raise all of these for a damaged file.
_UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


@dataclass(frozen=True, kw_only=True)
class Pictures(OwnData):
    size: Side | tuple[Side, Side] | None = None  # height and width; by default the test images' own, up to 128
    channels: Literal[1, 3] | None = None  # 1 if the test images are gray
    mean: Mean = None  # public constants, 0.5 and 0.25 by default
    std: Std = None

    def _decoded(
        self, where: object, opener: Opener, name: Callable[[int], object], parts: Sequence[Stored], notes: list[str]
    ) -> tuple[Space, list[Stored]]:
        """The training and the test part, with pixels in place of the records' numbers in `x`."""
        shape = self._shape(opener, name, parts[-1].x[:_SAMPLE])
        check_size(where, 4 * sum(len(part.x) for part in parts) * int(np.prod(shape)))
        changes: Counter[str] = Counter()
        decoded = []
        for part in parts:
            x = np.empty((len(part.x), *shape), np.uint8)
            for at, number in enumerate(part.x.tolist()):
                with _opened(opener, name, number) as image:
                    x[at] = _pixels(image, shape, changes)
            decoded.append(replace(part, x=x))
        notes += [f"{count:,} image(s) {change}." for change, count in changes.items()]
        return image_space(shape, self.mean, self.std), decoded

    def _shape(self, opener: Opener, name: Callable[[int], object], public: NDArray[np.int64]) -> tuple[int, int, int]:
        sizes: Counter[tuple[int, int]] = Counter()
        is_gray = True
        for number in public.tolist():
            with _opened(opener, name, number) as image:
                is_on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                sizes[image.size if is_on_its_side else (image.height, image.width)] += 1
                is_gray &= _is_gray(image)
        ((usual, count),) = sizes.most_common(1)
        size = self.size or (usual if 2 * count > len(public) and max(usual) <= LARGEST_KEPT else USUAL_SIDE)
        height, width = (size, size) if isinstance(size, int) else size
        return height, width, self.channels or (1 if is_gray else 3)


@contextmanager
def _opened(opener: Opener, name: Callable[[int], object], number: int) -> Iterator[Image.Image]:
    try:
        with opener(number) as image:
            yield image
    except _UNREADABLE as error:
        raise UserError(
            f"{name(number)} cannot be read as an image ({error}). Remove it, or save it again as PNG or JPEG."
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
