"""Rewrites of a pipeline's definitions that keep what it computes."""
