"""The largest settings that filters take. Past them, a call would run for hours or exhaust the memory."""

from pipe.limits import Limit

_SHRINK = "shrink the image with resize, filter that, and enlarge the result"

WINDOW = Limit(8191, "pixels", _SHRINK)
SIGMA = Limit(1000, "pixels", _SHRINK)
AREA = Limit(1 << 18, "pixels", _SHRINK)
"""For windows that are not separable, so that every pixel of them is visited."""
BOX = Limit(1 << 30, "voxels", _SHRINK)
DISC = Limit(511, "pixels", _SHRINK)
DISC_SIGMA = Limit(170, "pixels", _SHRINK)
SIDE = Limit(1 << 22, "pixels", "ask for a smaller result")
SCALE = Limit(10_000, "times", "give a size instead")
TAPS = Limit(8192, "pixels", 'shrink in two steps, or with interpolation="area"')
BINS = Limit(1 << 24, "bins", "count in fewer, or one part of the range at a time")
LEVELS = Limit(32, "levels", "by then, any image is down to one pixel")
MATRIX = Limit(1 << 14, "entries", "write the product as a Func that sums over an RDom")
