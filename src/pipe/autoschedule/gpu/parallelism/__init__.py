"""Rewrites that give serial reductions and scans enough parallel work. They run before the search."""
