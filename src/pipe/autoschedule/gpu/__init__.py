"""The automatic scheduler for OpenCL devices. `schedule.py` has its steps, in order."""
