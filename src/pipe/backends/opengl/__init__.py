"""Runs stages as GLSL fragment shaders."""
