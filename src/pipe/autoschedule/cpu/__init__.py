"""The automatic scheduler for CPUs."""
