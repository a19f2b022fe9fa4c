"""Where and in what order stages are computed: the legality of directives, and the scheduler that writes them."""
