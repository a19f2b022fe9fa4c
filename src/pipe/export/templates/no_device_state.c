/* There is no state to set up around a run. */

static pipe_status enter_device(NAME_context *context)
{
    (void)context;
    return PIPE_OK;
}

static void leave_device(NAME_context *context)
{
    (void)context;
}
