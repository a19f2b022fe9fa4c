"""Where and in what order stages are computed: what directives may say, and who writes them."""
