"""Running a pipeline on arrays."""
