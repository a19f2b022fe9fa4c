"""From a scheduled pipeline to a Program: loop nests, and the host's steps around them."""
