"""Writes passes as GLSL. It needs no OpenGL."""
