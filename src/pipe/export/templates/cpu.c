/* ---- The target: native code, in the object file ---- */

/* All of this pipeline's contexts share one pool of threads and of memory, which the last of them ends. */
void NAME_pool_open(void);
void NAME_pool_close(void);

#if defined(__MINGW32__) && defined(__x86_64__)
/* The object file probes large stack frames with Microsoft's function, which MinGW has under another name.
 * The linker keeps one copy, however many exports define it. */
__asm__(".section .text$__chkstk, \"xr\"\n"
        ".linkonce discard\n"
        ".globl __chkstk\n"
        "__chkstk: jmp ___chkstk_ms\n"
        ".text");
#endif

#if defined(__GNUC__) && defined(__x86_64__) && !defined(_MSC_VER)
#define NEED(feature) if (!__builtin_cpu_supports(feature)) return feature;
#else
#define NEED(feature)
#endif

static const char *missing_feature(void)
{
    @features@
    return NULL;
}

static pipe_status open_device(NAME_context *context, const NAME_options *options)
{
    if (options->threads < 0) return fail(context, PIPE_ERROR_INPUT, "threads must be 0, for all, or more");
    if (missing_feature())
        return fail(context, PIPE_ERROR_NO_DEVICE, "this processor lacks %s; export for an older one, such as %s",
                    missing_feature(), "x86-64-linux");
    context->threads = options->threads ? options->threads : count_processors();
    NAME_pool_open();
    return PIPE_OK;
}

static void close_device(NAME_context *context)
{
    if (context->status == PIPE_OK) NAME_pool_close();
}

static const struct backend backend = {.open = open_device, .close = close_device};
