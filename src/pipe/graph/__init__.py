"""A pipeline as plain data: stages, their definitions and their schedules."""
