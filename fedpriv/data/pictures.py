"""The keys of any set of image files. `pixels` decodes them, with Pillow, which few runs need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Annotated, Literal

from pydantic import Field

from fedpriv.data.own import Mean, OwnData, Std

Side = Annotated[int, Field(ge=1, le=4096)]
Files = Callable[[int], tuple[str, str | IO[bytes]]]  # from a record's number to its name in a message, and its file

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # and none that Pillow hands to another program


@dataclass(frozen=True, kw_only=True)
class Pictures(OwnData):
    size: Side | tuple[Side, Side] | None = None  # height and width; by default the test images' own, up to 128
    channels: Literal[1, 3] | None = None  # 1 if the test images are gray
    mean: Mean = None  # public constants, 0.5 and 0.25 by default
    std: Std = None
