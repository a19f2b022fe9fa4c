"""The language that users write: expressions, Funcs, reductions, edges and directives."""
