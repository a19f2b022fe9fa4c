"""The targets. In each, what emits code imports no driver."""
