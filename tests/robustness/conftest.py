import sys

# These tests use forks, signals, resource limits and /proc.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]
