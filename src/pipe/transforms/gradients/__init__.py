"""Reverse-mode differentiation: makes the stages that compute a pipeline's gradients."""
