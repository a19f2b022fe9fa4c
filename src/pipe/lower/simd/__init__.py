"""Turns vectorized loops into explicit vector operations."""
