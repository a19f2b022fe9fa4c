"""Checks and resolves a pipeline's directives for a machine, and shows or stores the result."""
