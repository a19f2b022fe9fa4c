/* ---- Contexts, calls, errors and memory ---- */

#define TRY(step) do { const pipe_status tried = (step); if (tried != PIPE_OK) return tried; } while (0)

enum side { HOST, DEVICE };

/* Memory on either side, kept from one run to the next. */
struct block {
    struct block *next;
    enum side side;
    int64_t bytes;
    void *memory;
    bool is_taken, was_taken;
};

struct NAME_context {
    pipe_status status; /* of its making */
    struct device *device;
    int threads;
    struct block *pool;
    const char *variant;
    char message[4096];
};

struct array_spec {
    const char *name;
    pipe_type type;
    int dimensions;
    bool has_channels;     /* dimension 2 counts them */
    bool shares_window;    /* it is a later value of the Tuple before it */
};

/* An array, a table or a stored stage during one run. It may have a copy on each side. */
struct buffer {
    void *memory[2];
    bool is_current[2];
    struct block *block[2]; /* NULL where the memory is not the pool's */
    int64_t first, end;     /* the bytes that matter */
};

struct call {
    NAME_context *context;
    NAME_params params;
    const struct array_spec *specs[ARRAYS];
    pipe_buffer array[ARRAYS]; /* as the kernels see them */
    pipe_buffer given[ARRAYS]; /* as the caller has them */
    struct buffer buffer[BUFFERS + 1];
};

/* A list of them ends with END. */
struct binding {
    enum { END, READS, WRITES } access;
    int buffer;
};

/* Each target defines these. */
static pipe_status open_device(NAME_context *context, const NAME_options *options);
static void close_device(NAME_context *context);
static pipe_status enter_device(NAME_context *context);
static void leave_device(NAME_context *context);
static pipe_status check_device_array(struct call *call, int i);
static bool can_use_in_place(const struct call *call, int i);
static pipe_status allocate_on_device(NAME_context *context, int64_t bytes, void **memory);
static void free_on_device(NAME_context *context, void *memory);
static pipe_status transfer(struct call *call, int id, enum side to);

#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
static pipe_status fail(NAME_context *context, pipe_status status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(context->message, sizeof context->message, format, values);
    va_end(values);
    return status;
}

/* Sizes saturate, and stay so: what is too large for 64 bits then fails its check. */
HELPER bool is_saturated(int64_t a) { return a == INT64_MAX || a <= -INT64_MAX; }

HELPER int64_t plus(int64_t a, int64_t b)
{
    if (is_saturated(a) || is_saturated(b)) return is_saturated(a) ? a : b;
    return b > 0 ? (a > INT64_MAX - b ? INT64_MAX : a + b) : (a < -INT64_MAX - b ? -INT64_MAX : a + b);
}

HELPER int64_t times_by(int64_t a, int64_t b)
{
    if (!a || !b) return 0;
    if (is_saturated(a) || is_saturated(b) || llabs(a) > INT64_MAX / llabs(b))
        return (a < 0) == (b < 0) ? INT64_MAX : -INT64_MAX;
    return a * b;
}

enum { ALIGNMENT = 64 };

/* Gives a buffer memory on one side. */
static pipe_status allocate(struct call *call, int id, enum side side)
{
    NAME_context *context = call->context;
    struct buffer *buffer = &call->buffer[id];
    const int64_t bytes = plus(buffer->end, ALIGNMENT); /* room to align it, or for a wide load at the end */
    struct block *block = context->pool;
    while (block && (block->is_taken || block->side != side || block->bytes < bytes || block->bytes / 2 > bytes))
        block = block->next;
    if (!block) {
        void *memory = NULL;
        if ((uint64_t)bytes < SIZE_MAX / 2) {
            if (side == DEVICE) TRY(allocate_on_device(context, bytes, &memory));
            else memory = malloc((size_t)bytes);
        }
        block = memory ? malloc(sizeof *block) : NULL;
        if (!block) {
            if (side == HOST) free(memory);
            else if (memory) free_on_device(context, memory);
            return fail(context, PIPE_ERROR_LIMIT, "there is no memory for %lld bytes; ask for a smaller size at a time",
                        (long long)bytes);
        }
        *block = (struct block){context->pool, side, bytes, memory, false, false};
        context->pool = block;
    }
    block->is_taken = block->was_taken = true;
    buffer->block[side] = block;
    buffer->memory[side] = side == HOST ? (char *)block->memory + -(uintptr_t)block->memory % ALIGNMENT : block->memory;
    return PIPE_OK;
}

/* Takes everything back after a run, and frees what that run had no use for. A refused run changes nothing. */
static void trim_pool(NAME_context *context, bool frees_all)
{
    bool was_used = frees_all;
    for (const struct block *block = context->pool; block; block = block->next) was_used |= block->was_taken;
    for (struct block **link = &context->pool; was_used && *link;) {
        struct block *block = *link;
        if (block->was_taken) {
            block->is_taken = block->was_taken = false;
            link = &block->next;
            continue;
        }
        if (block->side == HOST) free(block->memory);
        else free_on_device(context, block->memory);
        *link = block->next;
        free(block);
    }
}

HELPER void declare_stage(struct call *call, int id, int64_t count, int64_t size)
{
    call->buffer[id].end = times_by(count, size);
}

HELPER void declare_table(struct call *call, int id, const void *data, int64_t bytes)
{
    struct buffer *buffer = &call->buffer[id];
    memcpy(&buffer->memory[HOST], &data, sizeof data);
    buffer->is_current[HOST] = true;
    buffer->end = bytes;
}

HELPER void discard_stage(struct call *call, int id)
{
    for (int side = HOST; side <= DEVICE; side++)
        if (call->buffer[id].block[side]) call->buffer[id].block[side]->is_taken = false;
    memset(&call->buffer[id], 0, sizeof call->buffer[id]);
}

/* Makes a buffer's copy on one side the current one. */
static pipe_status bring(struct call *call, int id, enum side side)
{
    struct buffer *buffer = &call->buffer[id];
    if (!buffer->memory[side]) TRY(allocate(call, id, side));
    if (!buffer->is_current[side] && buffer->is_current[!side] && buffer->end > buffer->first)
        TRY(transfer(call, id, side));
    buffer->is_current[side] = true;
    return PIPE_OK;
}

/* Readies the buffers of a pass, and lists their memory. */
static pipe_status bring_all(struct call *call, const struct binding *bindings, enum side side, void **memory)
{
    for (; bindings->access != END; bindings++) {
        struct buffer *buffer = &call->buffer[bindings->buffer];
        TRY(bring(call, bindings->buffer, side));
        if (bindings->access == WRITES) buffer->is_current[!side] = false;
        *memory++ = buffer->memory[side];
    }
    return PIPE_OK;
}

/* The first argument is left for the number of threads. */
HELPER pipe_status run_on_cpu(struct call *call, cpu_kernel *kernel, const struct binding *bindings, slot *arguments)
{
    void *memory[MOST_BINDINGS];
    TRY(bring_all(call, bindings, HOST, memory));
    arguments[0].i64 = call->context->threads;
    if (call_kernel(kernel, memory, arguments) == 0) return PIPE_OK;
    return fail(call->context, PIPE_ERROR_LIMIT, "there is no memory for a stage; ask for a smaller size at a time");
}
