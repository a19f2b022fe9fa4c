"""Prints a pipeline's host program as C and as JavaScript, and fills in the templates around it."""
