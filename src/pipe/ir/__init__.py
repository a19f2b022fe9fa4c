"""Types and expression nodes, with their meaning and their algebra."""

# `simplify` and `node` import each other; this order resolves it.
from pipe.ir import simplify as simplify
