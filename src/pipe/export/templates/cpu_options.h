int threads; /* the most to use, with the caller's own; 0 for one on each processor that the program may use */
