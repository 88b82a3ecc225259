"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton), in the binary version or the Python version."""

import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.prepare import HeldOut, Stored, check_size, listed, prepare
from fedpriv.data.records import Dataset
from fedpriv.data.textfile import FILE_LIMIT, read_bytes
from fedpriv.errors import UserError
from fedpriv.space import Space

_PIXELS = 3 * 32 * 32
_TEN = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True, kw_only=True)
class _Cifar:
    """From `path`, which is the published archive, its unpacked folder or the folder above; or else downloaded."""

    path: str | None = None
    validation: HeldOut = 0.0

    url: ClassVar[str] = "https://www.cs.toronto.edu/~kriz/"
    md5: ClassVar[str]  # of the binary version's archive, as published
    space: ClassVar[Space]
    batches: ClassVar[tuple[str, ...]]  # the test batch is the last
    label_bytes: ClassVar[int]  # before each image in the binary version; the class is in the last
    label_key: ClassVar[bytes]  # in the Python version

    def load(self) -> Dataset:
        source = self._download() if self.path is None else Path(self.path).expanduser()
        *train, test = (self._batch(name, content) for name, content in self._files(source).items())
        joined = Stored(np.concatenate([batch.x for batch in train]), np.concatenate([batch.y for batch in train]))
        return prepare(self.space, joined, test, self.validation)

    def _download(self) -> Path:
        from fedpriv.data.download import download  # few runs need pooch, which is slow to import

        archive = f"cifar-{self.space.classes}-binary.tar.gz"
        return download(f"cifar{self.space.classes}", self.url, {archive: f"md5:{self.md5}"}) / archive

    def _files(self, source: Path) -> dict[Path, bytes]:
        """The batches in order. The binary version is preferred."""
        versions = [[name + suffix for name in self.batches] for suffix in (".bin", "")]
        if source.is_file():
            members = _unpacked(source, {name for names in versions for name in names})
            for names in versions:
                if all(name in members for name in names):
                    return {source / name: members[name] for name in names}
        else:
            inside = sorted(source.glob(f"cifar-{self.space.classes}-*"))
            for folder in (source, *inside):
                for names in versions:
                    if all((folder / name).is_file() for name in names):
                        return {folder / name: read_bytes("data.path", folder / name) for name in names}
            for archive in inside:
                if archive.is_file() and "matlab" not in archive.name:
                    return self._files(archive)
        raise UserError(
            f"data.path: {source} {'does not hold' if source.exists() else 'does not exist. It should hold'} "
            f"{listed(self.batches)}, with or without .bin. Name the published archive or its folder, or leave "
            "data.path out to download it. For a folder of PNG files, use data=image_folder."
        )

    def _batch(self, path: Path, content: bytes) -> Stored:
        fix = "Download or copy it again."
        if path.suffix == ".bin":
            size = self.label_bytes + _PIXELS
            if not content or len(content) % size:
                raise UserError(f"{path} holds {len(content):,} bytes, and a record takes {size:,}. {fix}")
            rows = np.frombuffer(content, np.uint8).reshape(-1, size)
            x, y = rows[:, self.label_bytes :], rows[:, self.label_bytes - 1].astype(np.int64)
        else:
            x, y = _unpickled(path, content, self.label_key)
        if not 0 <= y.min() <= y.max() < self.space.classes:
            raise UserError(f"{path} holds labels from {y.min()} to {y.max()}, for {self.space.classes} classes. {fix}")
        return Stored(x.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), y)


@dataclass(frozen=True, kw_only=True)
class Cifar10(_Cifar):
    """50,000 training and 10,000 test photographs in 10 classes."""

    md5 = "c32a1d4ab5d03f1284b67883e8d87530"
    space = Space((3, 32, 32), 10, True, (0.491, 0.482, 0.447), (0.247, 0.243, 0.262), class_names=_TEN)
    batches = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
    label_bytes, label_key = 1, b"labels"


@dataclass(frozen=True, kw_only=True)
class Cifar100(_Cifar):
    """50,000 training and 10,000 test photographs in the 100 fine classes."""

    md5 = "03b5dce01913d631647c71ecec9e9cb8"
    space = Space((3, 32, 32), 100, True, (0.507, 0.487, 0.441), (0.267, 0.256, 0.276))
    batches = ("train", "test")
    label_bytes, label_key = 2, b"fine_labels"


def _unpacked(path: Path, names: set[str]) -> dict[str, bytes]:
    """Into memory: nothing in an archive chooses a place on disk."""
    members, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                check_size(path, size := size + member.size, FILE_LIMIT)
                name = member.name.rpartition("/")[2]
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    members[name] = file.read()
            while archive.fileobj and archive.fileobj.read(2**20):  # gzip checks its sum at the very end
                check_size(path, size := size + 2**20, FILE_LIMIT)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"{path} is no tar archive, or is cut short ({cause}). Download or copy it again.") from error
    return members


class _Inert:
    """Stands in for NumPy's array and dtype. It keeps what it is given, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Imports nothing, so a file can call nothing."""

    def find_class(self, module: str, name: str) -> type[_Inert]:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and no code from a file is run")


def _unpickled(path: Path, content: bytes, label_key: bytes) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        batch = {key.encode() if isinstance(key, str) else key: value for key, value in loaded.items()}
        _, shape, dtype, is_fortran, pixels = batch[b"data"].state
        y = np.array(batch[label_key], np.int64)
        if dtype.arguments[0] not in (b"u1", "u1") or y.ndim != 1 or not len(y) or shape != (len(y), _PIXELS):
            raise ValueError(f"it does not hold {_PIXELS:,} bytes for each label")
        return np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if is_fortran else "C"), y
    except Exception as error:  # a damaged pickle may raise anything
        raise UserError(
            f"{path} is not a CIFAR batch as published ({error}). Download it again, best in the binary version."
        ) from error
