"""Chooses where each stage is computed, and in what tiles and loops."""
