"""From the arguments of a call to the executor that makes it."""
