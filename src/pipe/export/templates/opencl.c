/* ---- The target: an OpenCL device ---- */

#include <ctype.h>

enum { KERNELS = @kernel_count@, MOST_DEVICES = 64 };

struct device {
    struct opencl cl;
    void *id, *context, *queue;
    bool is_callers_queue, has_double, rounds_division, has_exact_floats;
    void *kernels[KERNELS + 1]; /* each is built when it is first needed */
};

static pipe_status driver_status(NAME_context *context, int32_t code, const char *action)
{
    const bool lacks_memory = code == -4 || code == -6 || code == -61;
    if (code == 0) return PIPE_OK;
    return fail(context, lacks_memory ? PIPE_ERROR_LIMIT : PIPE_ERROR_DEVICE, "OpenCL could not %s: %s (%d)%s", action,
                opencl_code_name(code), (int)code, lacks_memory ? "; ask for a smaller size at a time" : "");
}

/* A number that a device reports, or 0. */
static uint64_t device_number(const struct opencl *cl, void *id, uint32_t what, size_t size)
{
    slot number = {0};
    cl->GetDeviceInfo(id, what, size, &number, NULL);
    return size == 4 ? number.u32 : number.u64;
}

static bool contains(const char *text, const char *part)
{
    for (;; text++) {
        size_t i = 0;
        while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) i++;
        if (!part[i] || !*text) return !part[i];
    }
}

/* 0 for a device that will not do. GPUs come first, and among them those with their own memory. */
static uint64_t rank_device(const struct opencl *cl, void *platform, void *id, const char *wanted)
{
    char name[256] = "", platform_name[256] = "";
    cl->GetDeviceInfo(id, DEVICE_NAME, sizeof name - 1, name, NULL);
    cl->GetPlatformInfo(platform, PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);
    if (wanted && !contains(name, wanted) && !contains(platform_name, wanted)) return 0;
    if (!device_number(cl, id, DEVICE_AVAILABLE, 4) || !device_number(cl, id, DEVICE_COMPILER_AVAILABLE, 4)) return 0;
    const uint64_t is_gpu = !!(device_number(cl, id, DEVICE_TYPE, 8) & TYPE_GPU);
    const uint64_t has_own_memory = !device_number(cl, id, DEVICE_HOST_UNIFIED_MEMORY, 4);
    return (is_gpu << 34 | has_own_memory << 33) + device_number(cl, id, DEVICE_MAX_COMPUTE_UNITS, 4) + 1;
}

static pipe_status make_queue(NAME_context *context, const char *wanted)
{
    struct device *device = context->device;
    const struct opencl *cl = &device->cl;
    void *platforms[MOST_DEVICES], *ids[MOST_DEVICES];
    uint32_t platform_count = 0, count = 0;
    uint64_t best = 0;
    int32_t code = 0;
    if (cl->GetPlatformIDs(MOST_DEVICES, platforms, &platform_count) != 0) platform_count = 0;
    for (uint32_t p = 0; p < platform_count && p < MOST_DEVICES; p++) {
        if (cl->GetDeviceIDs(platforms[p], UINT32_MAX, MOST_DEVICES, ids, &count) != 0) continue;
        for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++) {
            const uint64_t rank = rank_device(cl, platforms[p], ids[i], wanted);
            if (rank > best) best = rank, device->id = ids[i];
        }
    }
    if (!best && wanted && platform_count)
        return fail(context, PIPE_ERROR_NO_DEVICE, "no OpenCL device matches '%s'; leave it out for the best", wanted);
    if (!best)
        return fail(context, PIPE_ERROR_NO_DEVICE,
                    "there is no OpenCL device here; install your GPU's OpenCL driver, or PoCL for the CPU");
    device->context = cl->CreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    if (code == 0) device->queue = cl->CreateCommandQueue(device->context, device->id, 0, &code);
    return driver_status(context, code, "open the device");
}

static pipe_status adopt_queue(NAME_context *context, void *queue)
{
    struct device *device = context->device;
    const struct opencl *cl = &device->cl;
    void *owner = NULL;
    uint64_t properties = 0;
    int32_t code = cl->GetCommandQueueInfo(queue, QUEUE_CONTEXT, sizeof owner, &owner, NULL);
    if (code == 0) code = cl->GetCommandQueueInfo(queue, QUEUE_DEVICE, sizeof device->id, &device->id, NULL);
    if (code == 0) code = cl->GetCommandQueueInfo(queue, QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    TRY(driver_status(context, code, "use the queue"));
    if (properties & QUEUE_OUT_OF_ORDER)
        return fail(context, PIPE_ERROR_INPUT,
                    "the OpenCL queue runs out of order; make one without CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE");
    cl->RetainContext(device->context = owner);
    cl->RetainCommandQueue(device->queue = queue);
    device->is_callers_queue = true;
    return PIPE_OK;
}

static pipe_status open_device(NAME_context *context, const NAME_options *options)
{
    const char *const named[] = {options->library, NULL}, *const *names = options->library ? named : opencl_libraries;
    void *library = load_library(names);
    struct device *device = context->device = calloc(1, sizeof *device);
    if (!device) return fail(context, PIPE_ERROR_LIMIT, "there is no memory for the context");
    if (!library)
        return fail(context, PIPE_ERROR_NO_DEVICE, "there is no OpenCL here: %s cannot be loaded; "
                    "install your GPU's OpenCL driver, or PoCL for the CPU", names[0]);
#define FIND(result, name, parameters) \
    if (!find_function(library, "cl" #name, &device->cl.name)) \
        return fail(context, PIPE_ERROR_NO_DEVICE, "the OpenCL library lacks cl" #name "; install a newer driver");
    OPENCL_FUNCTIONS(FIND)
    TRY(options->queue ? adopt_queue(context, options->queue) : make_queue(context, options->device));
    const uint64_t floats = device_number(&device->cl, device->id, DEVICE_SINGLE_FP_CONFIG, 8);
    device->has_double = device_number(&device->cl, device->id, DEVICE_DOUBLE_FP_CONFIG, 8) != 0;
    device->rounds_division = floats & FLOATS_ROUND_DIVISION;
    device->has_exact_floats = device->rounds_division && (floats & FLOATS_KEEP_DENORMALS);
    context->threads = 1;
    return PIPE_OK;
}

static void close_device(NAME_context *context)
{
    struct device *device = context->device;
    if (!device) return;
    if (device->queue) device->cl.Finish(device->queue);
    for (int i = 0; i < KERNELS + 1; i++)
        if (device->kernels[i]) device->cl.ReleaseKernel(device->kernels[i]);
    if (device->queue) device->cl.ReleaseCommandQueue(device->queue);
    if (device->context) device->cl.ReleaseContext(device->context);
    free(device);
}

static pipe_status check_device_array(struct call *call, int i)
{
    const struct device *device = call->context->device;
    const pipe_buffer *array = &call->array[i];
    void *owner = NULL;
    uint32_t type = 0;
    size_t size = 0;
    int64_t first, end;
    if (!array->mem) return refuse(call, i, "is a texture, but this export is for OpenCL; set host or mem");
    if (!device->is_callers_queue) return refuse(call, i, "is a cl_mem, so pass its queue in NAME_options");
    device->cl.GetMemObjectInfo(array->mem, MEM_OBJECT_CONTEXT, sizeof owner, &owner, NULL);
    device->cl.GetMemObjectInfo(array->mem, MEM_OBJECT_TYPE, sizeof type, &type, NULL);
    device->cl.GetMemObjectInfo(array->mem, MEM_OBJECT_SIZE, sizeof size, &size, NULL);
    if (owner != device->context || type != MEM_OBJECT_BUFFER)
        return refuse(call, i, "must be a buffer, made by clCreateBuffer in the context of the queue");
    find_span(array, &first, &end);
    if (first < 0 || (uint64_t)end > size)
        return refuse(call, i, "spans the bytes from %lld to %lld, but its cl_mem has %llu", (long long)first,
                      (long long)end - 1, (unsigned long long)size);
    return PIPE_OK;
}

static pipe_status allocate_on_device(NAME_context *context, int64_t bytes, void **memory)
{
    int32_t code = 0;
    *memory = context->device->cl.CreateBuffer(context->device->context, MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    return driver_status(context, code, "allocate a buffer");
}

static void free_on_device(NAME_context *context, void *memory)
{
    context->device->cl.ReleaseMemObject(memory);
}

static pipe_status transfer(struct call *call, int id, enum side to)
{
    const struct device *device = call->context->device;
    const struct buffer *buffer = &call->buffer[id];
    const int32_t code = (to == DEVICE ? device->cl.EnqueueWriteBuffer : device->cl.EnqueueReadBuffer)(
        device->queue, buffer->memory[DEVICE], true, (size_t)buffer->first, (size_t)(buffer->end - buffer->first),
        (char *)buffer->memory[HOST] + buffer->first, 0, NULL, NULL);
    return driver_status(call->context, code, to == DEVICE ? "copy to the device" : "copy from the device");
}

static const struct backend backend = {
    .open = open_device, .close = close_device, .check_array = check_device_array, .needs_tidy_copy = is_untidy,
    .allocate = allocate_on_device, .discard = free_on_device, .transfer = transfer};

static pipe_status check_limits(NAME_context *context, const struct kernel *kernel)
{
    const struct device *device = context->device;
    const unsigned long long threads = kernel->threads[0] * kernel->threads[1] * kernel->threads[2];
    const unsigned long long most = device_number(&device->cl, device->id, DEVICE_MAX_WORK_GROUP_SIZE, sizeof(size_t));
    const unsigned long long room = device_number(&device->cl, device->id, DEVICE_LOCAL_MEM_SIZE, 8);
    if (threads <= most && kernel->local_bytes <= room) return PIPE_OK;
    return fail(context, PIPE_ERROR_LIMIT, "%s needs %llu work-items in a group and %llu bytes of local memory, but "
                "the device has %llu and %llu; export it with a smaller gpu_tile", kernel->entry, threads,
                (unsigned long long)kernel->local_bytes, most, room);
}

static void add_build_log(NAME_context *context, void *program)
{
    const struct device *device = context->device;
    const size_t used = strlen(context->message);
    size_t size = 0;
    device->cl.GetProgramBuildInfo(program, device->id, PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *text = calloc(size + 1, 1);
    if (text && device->cl.GetProgramBuildInfo(program, device->id, PROGRAM_BUILD_LOG, size, text, NULL) == 0)
        snprintf(context->message + used, sizeof context->message - used, "\n%s", text);
    free(text);
}

static pipe_status build_kernel(NAME_context *context, const struct kernel *kernel)
{
    struct device *device = context->device;
    const char *flags = kernel->rounds_division && device->rounds_division
                            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-cl-std=CL1.2 -w";
    uint32_t count = 0;
    int32_t code = 0;
    TRY(check_limits(context, kernel));
    while (kernel->lines[count]) count++;
    void *program = device->cl.CreateProgramWithSource(device->context, count, kernel->lines, NULL, &code);
    TRY(driver_status(context, code, "read a kernel"));
    code = device->cl.BuildProgram(program, 1, &device->id, flags, NULL, NULL);
    if (code == 0) device->kernels[kernel->number] = device->cl.CreateKernel(program, kernel->entry, &code);
    const pipe_status status = driver_status(context, code, "build a kernel");
    if (status != PIPE_OK) add_build_log(context, program);
    device->cl.ReleaseProgram(program);
    return status;
}

/* A driver may allow a kernel smaller groups than the device's largest. NVIDIA's runs more than it says that it
 * allows, so this is asked only once a launch has failed. */
static pipe_status explain_failed_launch(NAME_context *context, const struct kernel *kernel, int32_t code)
{
    const struct device *device = context->device;
    const unsigned long long threads = kernel->threads[0] * kernel->threads[1] * kernel->threads[2];
    size_t most = SIZE_MAX;
    device->cl.GetKernelWorkGroupInfo(device->kernels[kernel->number], device->id, KERNEL_WORK_GROUP_SIZE, sizeof most,
                                      &most, NULL);
    if (code != -54 || threads <= most) return driver_status(context, code, "run a kernel");
    return fail(context, PIPE_ERROR_LIMIT, "%s needs %llu work-items in a group, but the device allows it %llu; "
                "export it with a smaller gpu_tile", kernel->entry, threads, (unsigned long long)most);
}

HELPER pipe_status run_on_device(struct call *call, const struct kernel *kernel, const int *buffers,
                                 const slot *arguments, const int64_t *groups)
{
    struct device *device = call->context->device;
    size_t grid[3];
    uint32_t number = 0;
    int32_t code = 0;
    if (!device->kernels[kernel->number]) TRY(build_kernel(call->context, kernel));
    void *handle = device->kernels[kernel->number];
    for (; code == 0 && buffers[number] != END; number++)
        code = device->cl.SetKernelArg(handle, number, sizeof(void *), &call->buffer[buffers[number]].memory[DEVICE]);
    for (const char *size = kernel->argument_sizes; code == 0 && *size; size++)
        code = device->cl.SetKernelArg(handle, number++, (size_t)(*size - '0'), arguments++);
    for (int axis = 0; axis < 3; axis++) grid[axis] = (size_t)groups[axis] * kernel->threads[axis];
    if (code == 0 && grid[0] && grid[1] && grid[2])
        code = device->cl.EnqueueNDRangeKernel(device->queue, handle, 3, NULL, grid, kernel->threads, 0, NULL, NULL);
    return code == 0 ? PIPE_OK : explain_failed_launch(call->context, kernel, code);
}
