/* The pool's blocks are all on the host, so nothing reaches these two. */

static pipe_status allocate_on_device(NAME_context *context, int64_t bytes, void **memory)
{
    (void)context, (void)bytes, (void)memory;
    return PIPE_ERROR_NO_DEVICE;
}

static void free_on_device(NAME_context *context, void *memory)
{
    (void)context, (void)memory;
}
