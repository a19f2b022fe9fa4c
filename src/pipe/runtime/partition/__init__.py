"""Cuts a call into windows: for limits on memory and textures, and for the chunks of dask arrays."""
