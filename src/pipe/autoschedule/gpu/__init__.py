"""The automatic scheduler for GPUs. `schedule.py` has its steps, in order."""
