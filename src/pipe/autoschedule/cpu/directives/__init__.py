"""Writes what the search has chosen as directives."""
