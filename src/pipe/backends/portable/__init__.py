"""Portable C, for the CPU stages of an export whose target is a GPU."""
