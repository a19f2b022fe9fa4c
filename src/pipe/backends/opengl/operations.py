"""The operations on textures that this backend adds to a host program. A buffer has one texture at a time."""

from __future__ import annotations

from dataclasses import dataclass

from pipe.backends.opengl.atlas import Atlas
from pipe.backends.opengl.formats import TextureFormat
from pipe.backends.opengl.renderer.emit import Shader
from pipe.ir.node import ONE, ZERO, Node
from pipe.lower.host.program import Operation
from pipe.lower.program import Buffer
from pipe.lower.shaders.surfaces import PLANE, Surface


@dataclass(frozen=True)
class NewTexture(Operation):
    """Gives a buffer a new, uninitialised texture. The host may add components to one that it uploads."""

    buffer: Buffer
    width: Node
    height: Node
    components: int
    format: TextureFormat


@dataclass(frozen=True)
class BorrowTexture(Operation):
    """Makes the texture that the caller gave for a buffer the one that shaders read and draw."""

    buffer: Buffer


@dataclass(frozen=True)
class DropTexture(Operation):
    """Lets go of a buffer's texture, if it has one."""

    buffer: Buffer


@dataclass(frozen=True)
class MoveTexture(Operation):
    """Takes one buffer's texture and gives it to another, which lets go of any that it had."""

    source: Buffer
    destination: Buffer


@dataclass(frozen=True)
class CopyBox(Operation):
    """Copies a box of one value of a surface between its texture and its buffer's memory on the host."""

    surface: Surface
    value: int
    to_device: bool
    offset: Node
    """The elements from the buffer's first to the box's first."""
    extents: tuple[Node, ...]
    atlas: Atlas

    @property
    def buffer(self) -> Buffer:
        return self.surface.storage.buffers[self.value]

    @property
    def steps(self) -> list[tuple[Node, Node]]:
        """The texels across and down for one step in each dimension, and then from one plane to the next."""
        steps = dict(zip(self.surface.long, ((ONE, ZERO), (ZERO, ONE))))
        steps |= {d: (across, down) for d, across, down in self.atlas.steps}
        return [steps.get(d, (ZERO, ZERO)) for d in (*range(len(self.extents)), PLANE)]


@dataclass(frozen=True)
class Draw(Operation):
    """Runs a shader over a rectangle of a buffer's texture: its x, y, width and height."""

    shader: Shader
    buffer: Buffer
    viewport: tuple[Node, Node, Node, Node]

    @property
    def sources(self) -> list[Buffer]:
        """The buffer whose texture each sampler reads."""
        return [sampler.surface.storage.buffers[sampler.value] for sampler in self.shader.samplers]
