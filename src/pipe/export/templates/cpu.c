/* ---- The target: native code, in the object file ---- */

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#elif defined(__linux__)
#include <sched.h>
#else
#include <unistd.h>
#endif

/* All of this pipeline's contexts share one pool of threads and of memory, which the last of them ends. */
void NAME_pool_open(void);
void NAME_pool_close(void);

static int count_processors(void)
{
#if defined(_WIN32)
    return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#elif defined(__linux__)
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
#else
    const long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
#endif
}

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

static pipe_status check_device_array(struct call *call, int i)
{
    return refuse(call, i, "is on a device, but this export is for the CPU; set host");
}

static bool can_use_in_place(const struct call *call, int i)
{
    (void)call, (void)i;
    return true;
}

/* With no array on a device, nothing reaches this. */
static pipe_status transfer(struct call *call, int id, enum side to)
{
    (void)call, (void)id, (void)to;
    return PIPE_ERROR_NO_DEVICE;
}
