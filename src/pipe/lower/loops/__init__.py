"""Builds loop nests and storage from a schedule, and the loop passes that every device uses."""
