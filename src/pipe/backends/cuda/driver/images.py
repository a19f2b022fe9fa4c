"""Images on a CUDA device: our own, which other libraries can take with no copy, and theirs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pipe.backends.buffers.images import BufferImage
from pipe.backends.cuda import dlpack
from pipe.backends.cuda.driver.memory import Guarded, LastUse
from pipe.backends.cuda.driver.streams import DEFAULT, Stream
from pipe.backends.host_memory import byte_span, is_dense
from pipe.ir.semantics import Array

if TYPE_CHECKING:
    from pipe.backends.cuda.driver.device import CudaDevice

_NO_ORDERING = -1


class CudaImage(BufferImage):
    _device: CudaDevice
    _buffer: int
    _token: LastUse
    _may_have_gaps = True

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        before, size = byte_span(self)
        self._start, self._end = self._offset - before, self._offset - before + size
        """The bytes that it spans, counted from its buffer's address."""

    def _bring_to(self, stream: Stream) -> None:
        """Comes before work on this image, on a stream other than that of the last."""
        self._token.move_to(stream)

    def _hand_back(self, stream: Stream) -> bool:
        """Follows such work, and tells whether the image must be kept until that is over."""
        return False

    def _bring_here(self) -> None:
        device = self._device
        if self._token.stream is not (stream := device.queue):
            with device.calling("order its work with another stream's"):
                self._bring_to(stream)

    def _share(self) -> object:
        """Notes that the memory may be used on any stream from now on, and gives what keeps it alive."""
        if not isinstance(self._owner, Guarded):
            self._owner = self._device.quarantine.guard(self._owner)
        return self._owner

    def _taker(self) -> Callable[[], Any]:
        return partial(self._device.take, self._end)

    def wait(self) -> Self:
        self._bring_here()
        return super().wait()

    def _overlaps(self, other: Any) -> bool:
        if not isinstance(getattr(other, "_buffer", None), int):
            return False
        apart = other._buffer - self._buffer
        return bool(self._start < apart + other._end and apart + other._start < self._end)

    def _download(self, mirror: Array) -> None:
        self.wait()
        super()._download(mirror)

    def _upload(self, mirror: Array) -> None:
        if is_dense(self) or 0 in self.shape:
            self._bring_here()
            super()._upload(mirror)
        else:  # What lies in its gaps is not ours to write.
            pixels = np.array(mirror, order="C")
            self._assign(self._device.new_image(pixels.shape, pixels.strides, pixels.dtype)._assign(pixels))

    def _assign(self, source: Any) -> Self:
        if not isinstance(source, CudaImage) or 0 in self.shape:
            return super()._assign(np.asarray(source))
        with self._device.calling("copy an image"):
            self._device.copy(self, source)
        return self

    def _view(self) -> dlpack.View:
        return dlpack.View(self._buffer + self._offset, self.shape, self.strides, self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # Some libraries ignore the stream that this names, so it is the one that they are working on.
        self._bring_here()
        self._share()
        view = self._view()._replace(address=0) if 0 in self.shape else self._view()
        return dlpack.array_interface(view) | {"stream": self._device.queue.number}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Gives the image to another library, whose `stream` then waits for the work on it."""
        device = self._device
        if dl_device and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != dlpack.CPU or copy is False:
                raise BufferError(f"the image is on CUDA device {device.ordinal}; take it there, and move it")
            return np.asarray(self).__dlpack__(max_version=max_version)
        image = device.new_image(self.shape, self.strides, self.dtype)._assign(self) if copy else self
        assert isinstance(image, CudaImage) and image._token.stream
        if stream != _NO_ORDERING and (theirs := device.stream(stream or DEFAULT)) is not image._token.stream:
            with device.calling("order another library's work with its own"):
                theirs.follow(image._token.stream)
        return dlpack.capsule_of(image._view(), device.ordinal, image._share(), max_version)


class BorrowedImage(CudaImage):
    """Another library's array, during one call. Its token has that library's stream, if that is known."""

    def _bring_to(self, stream: Stream) -> None:
        if self._token.stream:
            stream.follow(self._token.stream)

    def _hand_back(self, stream: Stream) -> bool:
        if self._token.stream:
            self._token.stream.follow(stream)
        return True

    def _is_read_only(self) -> bool:
        if not isinstance(self._owner, tuple):
            return False
        array, capsule = self._owner
        interface = getattr(array, "__cuda_array_interface__", None)
        return bool((interface and interface["data"][1]) or (capsule and dlpack.is_read_only(capsule)))
