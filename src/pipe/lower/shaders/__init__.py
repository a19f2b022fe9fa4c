"""Turns stages into fragment shader passes over textures."""
