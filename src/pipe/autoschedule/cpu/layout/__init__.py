"""Chooses the order of each stage's dimensions, in its loops and in memory."""
