"""What a file tells of its image in words and tags, and which of that a copy may pass on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pipe.io.tags.exif import ASCII, DESCRIPTION, GPS, MAKER_NOTE, Exif, Tag

_PRIVATE = re.compile(
    r"gps|serial|latitude|longt?itude|altitude|makernote|camerasn$|^coordinates$|^raw profile", re.IGNORECASE
)
"""Names of what tells where a photo was taken, or by which camera."""
_STALE = re.compile(
    r"thumbnail|preview|^(hdrgm|hdrgainmap|container|gcontainer|gimage|gdepth|gaudio):|motionphoto|microvideo"
    r"|hasextendedxmp|^(tiff|exif):(orientation|image(width|length)|pixel.dimension|.resolution|colorspace)"
    r"|^photoshop:iccprofile",
    re.IGNORECASE,
)
"""Names of previews, and of what is true only of the old file."""
_EXIF_FOR_TEXT = {"Description": DESCRIPTION, "Software": 305, "Author": 315, "Copyright": 33432}
_BINARY_TYPES = (1, 7)


@dataclass(frozen=True)
class Metadata:
    exif: Exif = field(default_factory=Exif)
    xmp: bytes | None = None
    iptc: bytes | None = None
    comment: bytes | None = None
    text: Mapping[str, str] = field(default_factory=dict)
    """PNG's keywords and their text. A translation's keyword goes on with its language, as in its chunk."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of an OpenEXR header that only describe."""
    rights: Mapping[int, bytes] = field(default_factory=dict)
    """Photoshop's resources that mark it as copyrighted."""
    segments: tuple[tuple[int, bytes], ...] = ()
    """The markers and contents of a JPEG's segments that only their maker understands."""

    def public(self) -> "Metadata":
        """Without the GPS position, serial numbers and preview, or makers' blocks, which may hold any."""
        from PIL.ExifTags import TAGS

        def kept(code: int, tag: Tag) -> Tag | None:
            is_opaque = code not in TAGS and tag.type in _BINARY_TYPES
            is_private = code in (GPS, MAKER_NOTE) or _PRIVATE.search(TAGS.get(code, ""))
            return None if is_private or is_opaque or TAGS.get(code) == "DNGPrivateData" else tag

        tags = replace(self.exif.edited(kept), has_preview=False)
        return replace(self._without(_PRIVATE), exif=tags, segments=())

    def current(self) -> "Metadata":
        """Without what describes the old file's pixels. Damaged XMP is a `ValueError`."""
        return self._without(_STALE)

    def with_text_in_exif(self, comment_too: bool) -> "Metadata":
        """For a format without PNG's text: the keywords that EXIF has a free tag for move there."""
        tags, text, comment = dict(self.exif.tags), dict(self.text), self.comment
        for key, code in _EXIF_FOR_TEXT.items():
            if key in text and code not in tags:
                tags[code] = Tag(ASCII, text.pop(key).encode())
        if comment and comment_too and DESCRIPTION not in tags:
            tags[DESCRIPTION], comment = Tag(ASCII, comment), None
        return replace(self, exif=replace(self.exif, tags=tags), text=text, comment=comment)

    def _without(self, names: re.Pattern[str]) -> "Metadata":
        return replace(
            self,
            xmp=self.xmp and _xmp_without(self.xmp, names),
            text={key: value for key, value in self.text.items() if not names.search(key)},
            attributes={key: value for key, value in self.attributes.items() if not names.search(key)},
        )


def _xmp_without(xmp: bytes, names: re.Pattern[str]) -> bytes:
    """XMP without the properties of these names, which it may hold as elements or as attributes."""
    from xml.dom import minidom
    from xml.parsers.expat import ExpatError

    try:
        tree, is_changed = minidom.parseString(xmp.strip(b"\0 \r\n")), False
    except ExpatError as error:
        raise ValueError(str(error)) from error
    for element in tree.getElementsByTagName("*"):
        keys = element.attributes.keys()
        for key in [key for key in keys if names.search(key) and not key.startswith("xmlns")]:
            element.removeAttribute(key)
            is_changed = True
        if names.search(element.tagName) and element.parentNode:
            element.parentNode.removeChild(element)
            is_changed = True
    return "".join(node.toxml() for node in tree.childNodes).encode() if is_changed else xmp
