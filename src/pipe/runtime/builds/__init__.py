"""Sorts calls into variants, and builds the code of each once."""
