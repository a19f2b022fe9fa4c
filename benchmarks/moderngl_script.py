"""Three filters of 8-bit RGB as one would write them by hand in moderngl, each in several ways.

Programs, textures and host buffers are made once. The sampler repeats the edges, and the sums stay
normalised floats, which the framebuffer rounds.
"""

from collections.abc import Callable
from importlib.util import find_spec

import moderngl
import numpy as np

_VERTEX = """#version 330
in vec2 corner;
out vec2 uv;
void main() { uv = corner * 0.5 + 0.5; gl_Position = vec4(corner, 0.0, 1.0); }
"""
_FRAGMENT = """#version 330
uniform sampler2D image;
uniform vec2 texel;
in vec2 uv;
out vec4 colour;
#define AT(x, y) %s.rgb
void main() { %s colour = vec4(result, 1.0); }
"""
FETCHES = {
    "coordinates": "textureLod(image, uv + texel * vec2(x, y), 0.0)",
    "offsets": "textureLodOffset(image, uv, 0.0, ivec2(x, y))",
}
_BODIES = {
    "box blur": """
        vec3 result = (AT(-1, -1) + AT(0, -1) + AT(1, -1) + AT(-1, 0) + AT(0, 0) + AT(1, 0)
            + AT(-1, 1) + AT(0, 1) + AT(1, 1)) * (1.0 / 9.0);""",
    "Sobel": """
        vec3 falling = AT(1, 1) - AT(-1, -1), rising = AT(1, -1) - AT(-1, 1);
        vec3 dx = falling + rising + 2.0 * (AT(1, 0) - AT(-1, 0));
        vec3 dy = falling - rising + 2.0 * (AT(0, 1) - AT(0, -1));
        vec3 result = sqrt(dx * dx + dy * dy);""",
    "sharpen": "vec3 result = 5.0 * AT(0, 0) - AT(-1, 0) - AT(1, 0) - AT(0, -1) - AT(0, 1);",
}

Step = Callable[[], object]


class Script:
    """Filters `image` into `out`. Each of its three steps has a few ways, of which any mix works."""

    def __init__(self, ctx: moderngl.Context, image: np.ndarray, out: np.ndarray) -> None:
        self._ctx, self._image, self._out = ctx, image, out
        self._size = size = image.shape[1], image.shape[0]
        self._sources = {components: ctx.texture(size, components) for components in (3, 4)}
        for texture in self._sources.values():
            texture.filter = moderngl.NEAREST, moderngl.NEAREST
            texture.repeat_x = texture.repeat_y = False
        self._result = ctx.texture(size, 4)
        self._framebuffer = ctx.framebuffer([self._result])
        self._corners = ctx.buffer(np.float32([-1, -1, 3, -1, -1, 3]))
        self._rgba = np.zeros((*image.shape[:2], 4), np.uint8)
        self._pixel_buffer = ctx.buffer(reserve=image.nbytes, dynamic=True)

    def uploads(self) -> dict[str, Step]:
        def write(components: int, data: object) -> None:
            self._sources[components].write(data)
            self._sources[components].use(0)

        buffer = self._pixel_buffer
        return {
            "RGB": lambda: write(3, self._image),
            "RGB through a buffer": lambda: (buffer.write(self._image), write(3, buffer)),
            "RGBA": lambda: write(4, _repacked(self._image, self._rgba)),
        }

    def draws(self, name: str) -> dict[str, Step]:
        def draw(fetch: str) -> Step:
            program = self._ctx.program(_VERTEX, _FRAGMENT % (fetch, _BODIES[name]))
            if "texel" in list(program):
                program["texel"] = 1 / self._size[0], 1 / self._size[1]
            triangle = self._ctx.vertex_array(program, self._corners, "corner")
            return lambda: (self._framebuffer.use(), triangle.render())

        return {way: draw(fetch) for way, fetch in FETCHES.items()}

    def downloads(self) -> dict[str, Step]:
        def read(into: object) -> None:
            self._framebuffer.read_into(into, components=3)

        buffer = self._pixel_buffer
        return {
            "RGB": lambda: read(self._out),
            "RGB through a buffer": lambda: (read(buffer), buffer.read_into(self._out)),
            "RGBA": lambda: (self._result.read_into(self._rgba), _repacked(self._rgba, self._out)),
        }


def _repacked(source: np.ndarray, destination: np.ndarray) -> np.ndarray:
    """From three channels to four or back, with OpenCV if it is there."""
    if find_spec("cv2"):
        import cv2

        return cv2.cvtColor(
            source, cv2.COLOR_RGB2RGBA if source.shape[2] == 3 else cv2.COLOR_RGBA2RGB, destination
        )
    for c in range(3):
        destination[..., c] = source[..., c]
    return destination
