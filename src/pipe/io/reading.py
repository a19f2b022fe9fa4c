"""From a file to a `Document`. Every failure names the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from pipe.errors import InputError, LimitError
from pipe.io.formats import CAMERA_RAW, SIGNATURE_BYTES, ZARR, format_of_content, format_of_start
from pipe.io.options import RAW_PHOTO, Reading, Unsupported
from pipe.io.picture import Document
from pipe.io.samples import native, pixel_count


@contextmanager
def decoding(name: object, format: str) -> Iterator[None]:
    """Makes every failure name the file and the cause."""
    try:
        yield
    except (InputError, LimitError) as error:
        kind = LimitError if isinstance(error, LimitError) else InputError
        raise kind(f"cannot read {name}: {error}") from None
    except MemoryError:
        raise LimitError(f"cannot read {name}: its pixels do not fit in memory") from None
    except NotImplementedError as error:
        raise InputError(f"cannot read {name}: {Unsupported(f'this kind of {format} ({error})')}") from None
    except ImportError:
        raise
    except Exception as error:  # decoders raise every kind
        raise InputError(
            f"cannot read {name}: the {format} file is truncated or damaged ({error})"
        ) from error


def read(path: Path, reading: Reading) -> Document:
    """All of a file's pixels, in memory."""
    if format_of_content(path) is not ZARR:
        with path.open("rb") as file:
            return read_stream(file, str(path), reading)
    document: Document = ZARR.codec.read(path, reading)
    with decoding(path, ZARR.name):
        reading.check(pixel_count(document.pictures[0].pixels))
    return _in_native_order(document)


def read_stream(file: BinaryIO, name: str, reading: Reading) -> Document:
    """Like `read`, for a seekable file that is open at its start."""
    start, suffix = file.read(SIGNATURE_BYTES), Path(name).suffix.lower()
    format = format_of_start(start, suffix)
    with decoding(name, format.name):
        if not start:
            raise InputError("the file is empty")
        if suffix in CAMERA_RAW:  # Many are TIFFs, whose first image is only a preview.
            raise Unsupported(*RAW_PHOTO)
        file.seek(0)
        return _in_native_order(format.codec.read(file, reading))


def _in_native_order(document: Document) -> Document:
    return replace(
        document, pictures=[replace(each, pixels=native(each.pixels)) for each in document.pictures]
    )
