"""Runs shaders through moderngl."""
