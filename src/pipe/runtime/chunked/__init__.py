"""Calls on dask arrays. This package is imported, and dask with it, only when a call is given one."""
