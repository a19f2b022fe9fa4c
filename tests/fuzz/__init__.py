"""Random pipelines under random schedules, checked against the reference. See docs/testing.md."""
