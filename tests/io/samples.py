"""Profiles and metadata for the tests' files."""

import imagecodecs
from PIL import Image

ADOBE, SRGB = imagecodecs.cms_profile("adobergb"), imagecodecs.cms_profile("srgb")
GREY_PROFILE = imagecodecs.cms_profile("gray", gamma=1.8)
CAMERA, GPS = 0x8769, 0x8825
DATE_TAKEN, SERIAL_NUMBER, COPYRIGHT = 0x9003, 0xA431, 33432
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" '
    b'xmlns:exif="http://ns.adobe.com/exif/1.0/" '
    b'exif:GPSLatitude="51,30.5N"><dc:rights>All mine</dc:rights></rdf:Description></rdf:RDF></x:xmpmeta>'
)


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({271: "Maker", 274: orientation, COPYRIGHT: "(c) 2020"})
    exif[CAMERA] = {DATE_TAKEN: "2020:01:02 03:04:05", SERIAL_NUMBER: "SN-12345", 0x829A: 0.125}
    exif[GPS] = {1: "N", 2: (51.0, 30.0, 30.0)}
    return exif


def resource(code, data):
    """One of Photoshop's."""
    return b"8BIM" + code.to_bytes(2) + bytes(2) + len(data).to_bytes(4) + data + bytes(len(data) % 2)
