"""The metadata that several formats embed in the same form: EXIF, XMP, IPTC and boxes."""
