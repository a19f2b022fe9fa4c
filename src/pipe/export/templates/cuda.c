/* ---- The target: an NVIDIA GPU, through the driver alone, so that no headers and no toolkit are needed ---- */

#define CUDA_FUNCTIONS(F) \
    F(Init, "", (unsigned)) \
    F(GetErrorName, "", (int, const char **)) \
    F(DeviceGet, "", (int *, int)) \
    F(DevicePrimaryCtxRetain, "", (void **, int)) \
    F(DevicePrimaryCtxRelease, "_v2", (int)) \
    F(CtxPushCurrent, "_v2", (void *)) \
    F(CtxPopCurrent, "_v2", (void **)) \
    F(PointerGetAttribute, "", (void *, int, void *)) \
    F(MemAlloc, "_v2", (void **, size_t)) \
    F(MemFree, "_v2", (void *)) \
    F(MemcpyHtoDAsync, "_v2", (void *, const void *, size_t, void *)) \
    F(MemcpyDtoHAsync, "_v2", (void *, const void *, size_t, void *)) \
    F(StreamSynchronize, "", (void *)) \
    F(ModuleLoadData, "", (void **, const void *)) \
    F(ModuleGetFunction, "", (void **, void *, const char *)) \
    F(ModuleUnload, "", (void *)) \
    F(LaunchKernel, "", (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
                         void **, void **))

enum { KERNELS = @kernel_count@, MOST_SCALARS = @most_scalars@, MOST_GROUPS = 65535 /* along y and z, in a launch */ };
enum { OUT_OF_MEMORY = 2, POINTER_DEVICE_ORDINAL = 9 };

struct device {
#define MEMBER(name, version, parameters) int(DRIVER_CALL *name) parameters;
    CUDA_FUNCTIONS(MEMBER)
    int number;
    void *context, *stream;
    void *modules[KERNELS + 1], *functions[KERNELS + 1]; /* each is loaded when it is first needed */
};

static pipe_status driver_status(NAME_context *context, int code, const char *action)
{
    const char *name = "error";
    if (code == 0) return PIPE_OK;
    context->device->GetErrorName(code, &name);
    return fail(context, code == OUT_OF_MEMORY ? PIPE_ERROR_LIMIT : PIPE_ERROR_DEVICE, "CUDA could not %s: %s (%d)%s",
                action, name ? name : "error", code, code == OUT_OF_MEMORY ? "; ask for a smaller size at a time" : "");
}

static pipe_status open_device(NAME_context *context, const NAME_options *options)
{
#ifdef _WIN32
    const char *const names[] = {options->library ? options->library : "nvcuda.dll", NULL};
#else
    const char *const names[] = {options->library ? options->library : "libcuda.so.1", NULL};
#endif
    void *library = load_library(names);
    struct device *device = context->device = calloc(1, sizeof *device);
    if (!device) return fail(context, PIPE_ERROR_LIMIT, "there is no memory for the context");
    if (!library)
        return fail(context, PIPE_ERROR_NO_DEVICE, "there is no CUDA here: %s cannot be loaded; install NVIDIA's driver",
                    names[0]);
#define FIND(name, version, parameters) \
    if (!find_function(library, "cu" #name version, &device->name)) \
        return fail(context, PIPE_ERROR_NO_DEVICE, "the CUDA driver lacks cu" #name "; install a newer one");
    CUDA_FUNCTIONS(FIND)
    if (device->Init(0) != 0 || device->DeviceGet(&device->number, options->device) != 0)
        return fail(context, PIPE_ERROR_NO_DEVICE, "there is no CUDA device number %d here", options->device);
    device->stream = options->stream;
    context->threads = 1;
    return driver_status(context, device->DevicePrimaryCtxRetain(&device->context, device->number), "open the device");
}

static pipe_status enter_device(NAME_context *context)
{
    return driver_status(context, context->device->CtxPushCurrent(context->device->context), "use the device");
}

static void leave_device(NAME_context *context)
{
    void *popped;
    context->device->CtxPopCurrent(&popped);
}

static void close_device(NAME_context *context)
{
    struct device *device = context->device;
    if (device && device->context && enter_device(context) == PIPE_OK) {
        device->StreamSynchronize(device->stream);
        for (int i = 0; i < KERNELS + 1; i++)
            if (device->modules[i]) device->ModuleUnload(device->modules[i]);
        leave_device(context);
        device->DevicePrimaryCtxRelease(device->number);
    }
    free(device);
}

/* Also moves `mem` to an aligned address that no element lies before, as kernels need. */
static pipe_status check_device_array(struct call *call, int i)
{
    const struct device *device = call->context->device;
    pipe_buffer *array = &call->array[i];
    int64_t first, end;
    int owner = -1;
    if (!array->mem) return refuse(call, i, "is a texture, but this export is for CUDA; set host or mem");
    if ((uintptr_t)array->mem % (uintptr_t)element_size(array))
        return refuse(call, i, "is not aligned to the size of its elements");
    find_span(array, &first, &end);
    const uintptr_t lowest = (uintptr_t)array->mem + (uintptr_t)first, start = lowest - lowest % ROW_ALIGNMENT;
    if (device->PointerGetAttribute(&owner, POINTER_DEVICE_ORDINAL, (void *)lowest) != 0 || owner != device->number)
        return refuse(call, i, "is not in the memory of CUDA device %d; set host, or NAME_options.device", device->number);
    array->offset += (int64_t)((uintptr_t)array->mem - start) / element_size(array);
    array->mem = (void *)start;
    return PIPE_OK;
}

static pipe_status allocate_on_device(NAME_context *context, int64_t bytes, void **memory)
{
    return driver_status(context, context->device->MemAlloc(memory, (size_t)bytes), "allocate a buffer");
}

static void free_on_device(NAME_context *context, void *memory)
{
    if (enter_device(context) != PIPE_OK) return;
    context->device->MemFree(memory);
    leave_device(context);
}

static pipe_status transfer(struct call *call, int id, enum side to)
{
    const struct device *device = call->context->device;
    const struct buffer *buffer = &call->buffer[id];
    int code = (to == DEVICE ? device->MemcpyHtoDAsync : device->MemcpyDtoHAsync)(
        (char *)buffer->memory[to] + buffer->first, (char *)buffer->memory[!to] + buffer->first,
        (size_t)(buffer->end - buffer->first), device->stream);
    if (code == 0) code = device->StreamSynchronize(device->stream);
    return driver_status(call->context, code, to == DEVICE ? "copy to the device" : "copy from the device");
}

static const struct backend backend = {
    .open = open_device, .close = close_device, .enter = enter_device, .leave = leave_device,
    .check_array = check_device_array, .needs_tidy_copy = is_untidy, .allocate = allocate_on_device,
    .discard = free_on_device, .transfer = transfer, .has_pointers = true};

/* The driver compiles the PTX for this GPU, and keeps a cache of its own. */
static pipe_status load_kernel(NAME_context *context, const struct kernel *kernel)
{
    struct device *device = context->device;
    void **module = &device->modules[kernel->number];
    size_t size = 1;
    for (const char *const *line = kernel->lines; *line; line++) size += strlen(*line);
    char *text = malloc(size), *end = text;
    if (!text) return fail(context, PIPE_ERROR_LIMIT, "there is no memory for a kernel");
    for (const char *const *line = kernel->lines; *line; line++) end += sprintf(end, "%s", *line);
    int code = *module ? 0 : device->ModuleLoadData(module, text);
    free(text);
    if (code == 0) code = device->ModuleGetFunction(&device->functions[kernel->number], *module, kernel->entry);
    return driver_status(context, code, "load a kernel, which needs a driver for CUDA 13 and a GPU since Turing");
}

HELPER pipe_status run_on_device(struct call *call, const struct kernel *kernel, const int *buffers,
                                 const slot *arguments, const int64_t *groups)
{
    struct device *device = call->context->device;
    const size_t *threads = kernel->threads;
    void *values[MOST_BINDINGS + MOST_SCALARS + 2], **next = values;
    unsigned y, z;
    int code = 0;
    if (!device->functions[kernel->number]) TRY(load_kernel(call->context, kernel));
    for (; *buffers != END; buffers++) *next++ = &call->buffer[*buffers].memory[DEVICE];
    for (const char *size = kernel->argument_sizes; *size; size++) *next++ = (void *)(uintptr_t)arguments++;
    *next++ = &y, *next = &z;
    for (z = 0; groups[0] && z < groups[2]; z += MOST_GROUPS) {
        for (y = 0; code == 0 && y < groups[1]; y += MOST_GROUPS) {
            const int64_t down = groups[1] - y, deep = groups[2] - z;
            code = device->LaunchKernel(
                device->functions[kernel->number], (unsigned)groups[0], down < MOST_GROUPS ? (unsigned)down : MOST_GROUPS,
                deep < MOST_GROUPS ? (unsigned)deep : MOST_GROUPS, (unsigned)threads[0], (unsigned)threads[1],
                (unsigned)threads[2], 0, device->stream, values, NULL);
        }
    }
    return driver_status(call->context, code, "run a kernel");
}
