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
    void *kept[FIRST_STAGE]; /* the tables' copies on the device */
    const char *variant;
    bool has_warned;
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
    struct block *block[2]; /* NULL where the memory is not the pool's */
    int64_t first, end;     /* the bytes that matter */
};

/* The numbers that the host program sets as it runs. */
struct numbers {
    @numbers@
};

struct call {
    NAME_context *context;
    NAME_params params;
    const struct array_spec *specs[ARRAYS];
    pipe_buffer array[ARRAYS]; /* as the kernels see them */
    pipe_buffer given[ARRAYS]; /* as the caller has them */
    struct buffer buffer[BUFFERS + 1];
    struct numbers number;
};

typedef pipe_status procedure(struct call *call);

/* What differs between the targets. Each defines this, and leaves out the functions that it has no use for. */
static const struct backend {
    pipe_status (*open)(NAME_context *context, const NAME_options *options);
    void (*close)(NAME_context *context);
    pipe_status (*enter)(NAME_context *context); /* before each run */
    void (*leave)(NAME_context *context);
    pipe_status (*check_array)(struct call *call, int i);
    bool (*needs_tidy_copy)(const struct call *call, int i);
    pipe_status (*allocate)(NAME_context *context, int64_t bytes, void **memory);
    void (*discard)(NAME_context *context, void *memory);
    pipe_status (*transfer)(struct call *call, int id, enum side to);
    bool has_pointers; /* whether a mem is an address, and not a handle */
} backend;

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

/* Gives a buffer memory on one side, unless it has some. */
static pipe_status allocate(struct call *call, int id, enum side side, int64_t end)
{
    NAME_context *context = call->context;
    struct buffer *buffer = &call->buffer[id];
    if (buffer->memory[side]) return PIPE_OK;
    const int64_t bytes = plus(buffer->end = end, ALIGNMENT); /* room to align it, or for a wide load at the end */
    struct block *block = context->pool;
    while (block && (block->is_taken || block->side != side || block->bytes < bytes || block->bytes / 2 > bytes))
        block = block->next;
    if (!block) {
        void *memory = NULL;
        if ((uint64_t)bytes < SIZE_MAX / 2) {
            if (side == DEVICE) TRY(backend.allocate(context, bytes, &memory));
            else memory = malloc((size_t)bytes);
        }
        block = memory ? malloc(sizeof *block) : NULL;
        if (!block) {
            if (side == HOST) free(memory);
            else if (memory) backend.discard(context, memory);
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
        else backend.discard(context, block->memory);
        *link = block->next;
        free(block);
    }
}

/* ---- The operations of the host program ---- */

HELPER void declare_table(struct call *call, int id, const void *data, int64_t bytes)
{
    memcpy(&call->buffer[id].memory[HOST], &data, sizeof data);
    call->buffer[id].end = bytes;
}

HELPER bool is_resident(const struct call *call, int i) { return call->array[i].mem || call->array[i].texture; }

/* Whether any of the first bytes of a buffer on the host is not 0. */
HELPER bool is_any_set(const struct call *call, int id, int64_t bytes)
{
    const uint8_t *flags = call->buffer[id].memory[HOST];
    for (int64_t i = 0; i < bytes; i++)
        if (flags[i]) return true;
    return false;
}

/* Gives a buffer's memory on one side back to the pool, if it came from there. */
HELPER pipe_status release(struct call *call, int id, enum side side)
{
    struct buffer *buffer = &call->buffer[id];
    if (!buffer->block[side]) return PIPE_OK;
    buffer->block[side]->is_taken = false;
    buffer->block[side] = NULL;
    buffer->memory[side] = NULL;
    return PIPE_OK;
}

HELPER pipe_status copy_to(struct call *call, int id, enum side side)
{
    return call->buffer[id].end > call->buffer[id].first ? backend.transfer(call, id, side) : PIPE_OK;
}

/* Gives one of the caller's arrays memory on the side where it has none. */
HELPER pipe_status mirror(struct call *call, int i, enum side side)
{
    struct buffer *buffer = &call->buffer[i];
    if (buffer->memory[side]) return PIPE_OK;
    TRY(allocate(call, i, side, buffer->end));
    /* What lies between an output's elements on the device has to survive a trip to the host. */
    const bool has_gaps = (uint64_t)(buffer->end - buffer->first) != pipe_bytes(&call->array[i]);
    return i >= INPUTS && call->array[i].mem && has_gaps ? copy_to(call, i, HOST) : PIPE_OK;
}

/* Gives a table a copy on the device, which lasts as long as the context. */
HELPER pipe_status persist(struct call *call, int id)
{
    void **kept = &call->context->kept[id];
    const bool is_new = !*kept;
    if (is_new) TRY(backend.allocate(call->context, call->buffer[id].end + ALIGNMENT, kept));
    call->buffer[id].memory[DEVICE] = *kept;
    const pipe_status status = is_new ? copy_to(call, id, DEVICE) : PIPE_OK;
    if (status != PIPE_OK) backend.discard(call->context, *kept), *kept = NULL;
    return status;
}

HELPER pipe_status swap(struct call *call, int first, int second, enum side side)
{
    struct buffer *a = &call->buffer[first], *b = &call->buffer[second], old = *a;
    a->memory[side] = b->memory[side], a->block[side] = b->block[side];
    b->memory[side] = old.memory[side], b->block[side] = old.block[side];
    return PIPE_OK;
}

/* The first argument is left for the number of threads. */
HELPER pipe_status run_on_cpu(struct call *call, cpu_kernel *kernel, const int *buffers, slot *arguments)
{
    void *memory[MOST_BINDINGS];
    for (int i = 0; buffers[i] != END; i++) memory[i] = call->buffer[buffers[i]].memory[HOST];
    arguments[0].i64 = call->context->threads;
    if (call_kernel(kernel, memory, arguments) == 0) return PIPE_OK;
    return fail(call->context, PIPE_ERROR_LIMIT, "there is no memory for a stage; ask for a smaller size at a time");
}

/* Says, once for each context, that a large call has no quick variant. Define PIPE_QUIET to say nothing. */
HELPER void warn_of_general(struct call *call)
{
#ifndef PIPE_QUIET
    const pipe_buffer *output = &call->array[INPUTS], *first = &call->array[0];
    const bool is_large = pipe_bytes(output) >= 1 << 18 || pipe_bytes(first) >= 1 << 18;
    if (!is_large || call->context->has_warned) return;
    call->context->has_warned = true;
    fputs("NAME: only the variant \"general\" takes arrays of this layout, and it can be ten times slower. For a quick\n"
          "one, give each input such an array with ImageParam.set, and export again. -DPIPE_QUIET hides this.\n", stderr);
#endif
    (void)call;
}

static pipe_status run_steps(struct call *call, const char *name, procedure *steps)
{
    call->context->variant = name;
    return steps(call);
}
