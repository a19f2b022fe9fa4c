"""Lowers a scheduled pipeline to a Program: its kernels' loop nests, and the host's steps around them."""
