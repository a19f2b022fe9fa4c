"""Estimates the time of loop nests on a CPU."""
