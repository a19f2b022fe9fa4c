"""Turns loop nests into kernels of work-groups and work-items."""
