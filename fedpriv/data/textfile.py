"""Bytes to text."""

import io
from pathlib import Path

from fedpriv.data.prepare import check_size
from fedpriv.errors import UserError

FILE_LIMIT = 2**30

# A short file fits many code pages equally well, so only the ones that Western spreadsheets write are candidates.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_bytes(key: str, path: Path) -> bytes:
    try:
        check_size(path, path.stat().st_size, FILE_LIMIT)
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{key}: {path} cannot be read ({error.strerror}). Name a file that you can open.") from error


def decode(path: Path, content: bytes, encoding: str | None) -> tuple[io.TextIOWrapper, str]:
    """The text, to be read by line with any line end as \\n, and the name of its encoding."""
    import chardet  # few runs need it

    detected = encoding or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=FILE_LIMIT)["encoding"]
    encoding = detected or "utf-8"
    try:
        text = content.decode(encoding).removeprefix("\ufeff").replace("\0", "")
        return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8"), encoding.lower()
    except (LookupError, UnicodeError) as error:
        raise UserError(
            f"{path} cannot be read as text ({error}). Unpack it if it is packed, save it as UTF-8, or name its "
            "encoding, as in data.encoding=cp1251."
        ) from error
