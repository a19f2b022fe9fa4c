"""The NumPy evaluator, which defines what a pipeline means, and the tools that watch it work."""

from pipe.backends.reference.evaluation import evaluate

__all__ = ["evaluate"]
