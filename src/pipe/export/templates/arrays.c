/* ---- The caller's arrays ---- */

#define MOST_ELEMENTS ((int64_t)1 << 48)

static int64_t element_size(const pipe_buffer *array) { return array->type & 0xff; }

static const char *type_name(pipe_type type)
{
    switch (type) {
    @type_names@
    }
    return "of no known type";
}

#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
static pipe_status refuse(struct call *call, int i, const char *format, ...)
{
    char reason[512];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    return fail(call->context, PIPE_ERROR_INPUT, "%s '%s' %s", i < INPUTS ? "input" : "output", call->specs[i]->name,
                reason);
}

/* The bytes from an array's lowest element to past its highest, counted from its host or mem. */
static void find_span(const pipe_buffer *array, int64_t *first, int64_t *end)
{
    int64_t low = array->offset, high = array->offset;
    for (int d = 0; d < array->dimensions; d++) {
        const int64_t reach = times_by(array->dim[d].stride, array->dim[d].extent - 1);
        if (reach < 0) low = plus(low, reach);
        else high = plus(high, reach);
    }
    *first = pipe_bytes(array) ? times_by(low, element_size(array)) : 0;
    *end = pipe_bytes(array) ? times_by(plus(high, 1), element_size(array)) : 0;
}

static pipe_status check_dimension(struct call *call, int i, int d)
{
    pipe_dim *dim = &call->array[i].dim[d];
    const long long last = (long long)dim->min + dim->extent - 1;
    if (dim->extent < 0) return refuse(call, i, "has a negative extent in dimension %d", d);
    if (dim->stride < -MOST_ELEMENTS || dim->stride > MOST_ELEMENTS)
        return refuse(call, i, "has a stride beyond 2^48 in dimension %d", d);
    if (i < INPUTS) {
        if (!dim->whole) dim->whole = dim->extent;
        if (dim->whole < 0 || (dim->extent && (dim->min < 0 || last >= dim->whole)))
            return refuse(call, i, "runs from %d to %lld in dimension %d, outside its whole extent, %d; "
                          "set min to 0, or set whole", (int)dim->min, last, d, (int)dim->whole);
    } else if (last > INT32_MAX) {
        return fail(call->context, PIPE_ERROR_BOUNDS, "output '%s' runs to %lld, which leaves Int(32); ask for less",
                    call->specs[i]->name, last);
    } else if (call->specs[i]->shares_window) {
        const pipe_dim *other = &call->array[i - 1].dim[d];
        if (dim->min != other->min || dim->extent != other->extent)
            return refuse(call, i, "must have the same min and extent as '%s'", call->specs[i - 1]->name);
    }
    return PIPE_OK;
}

/* Takes in an array's type and shape. */
static pipe_status describe(struct call *call, int i, const pipe_buffer *given)
{
    const struct array_spec *spec = call->specs[i];
    pipe_buffer *array = &call->array[i];
    *array = *given;
    if (array->type != spec->type)
        return refuse(call, i, "must be %s but is %s; convert it", type_name(spec->type), type_name(array->type));
    if (array->dimensions == 2 && spec->dimensions == 3 && spec->has_channels)
        array->dim[array->dimensions++] = (pipe_dim){0, 1, 0, 1};
    if (array->dimensions != spec->dimensions)
        return refuse(call, i, "must have %d dimensions but has %d", spec->dimensions, array->dimensions);
    for (int d = 0; d < array->dimensions; d++) TRY(check_dimension(call, i, d));
    return PIPE_OK;
}

static pipe_status check_memory(struct call *call, int i)
{
    pipe_buffer *array = &call->array[i];
    int64_t first, end;
    if (pipe_bytes(array) == 0) {
        array->host = array->mem = NULL;
        array->offset = array->texture = 0;
        return PIPE_OK;
    }
    if (!!array->host + !!array->mem + !!array->texture != 1)
        return refuse(call, i, "must have just one of host, mem and texture set");
    find_span(array, &first, &end);
    if (array->offset < 0 || first < -MOST_ELEMENTS || end > MOST_ELEMENTS)
        return refuse(call, i, "has a negative offset, or strides that reach beyond 2^48 bytes");
    for (int d = 0; i >= INPUTS && d < array->dimensions; d++)
        if (array->dim[d].stride == 0 && array->dim[d].extent > 1)
            return refuse(call, i, "has a stride of 0 in dimension %d, so its elements share memory", d);
    if (!array->host && !backend.check_array)
        return refuse(call, i, "is on a device, but this export is for the CPU; set host");
    if (!array->host) return backend.check_array(call, i);
    if ((uintptr_t)array->host % (uintptr_t)element_size(array))
        return refuse(call, i, "is not aligned to the size of its elements");
    array->host = (char *)array->host + array->offset * element_size(array);
    array->offset = 0;
    return PIPE_OK;
}

/* Whether the spans of two arrays meet. Their elements may still be apart. */
static bool overlap(const pipe_buffer *a, const pipe_buffer *b)
{
    int64_t a_first, a_end, b_first, b_end;
    const int64_t apart = (int64_t)((uintptr_t)(b->host ? b->host : b->mem) - (uintptr_t)(a->host ? a->host : a->mem));
    find_span(a, &a_first, &a_end);
    find_span(b, &b_first, &b_end);
    if (!a->host != !b->host || (a->mem != b->mem && !backend.has_pointers) || a->texture != b->texture) return false;
    return a_first < a_end && b_first < b_end && a_first < plus(apart, b_end) && plus(apart, b_first) < a_end;
}

/* The dimensions, innermost first. One that is broadcast, or has a single element, goes last. */
static void sort_dimensions(const pipe_buffer *array, int *order)
{
    int64_t steps[PIPE_MAX_DIMENSIONS];
    for (int d = 0; d < array->dimensions; d++) {
        const pipe_dim *dim = &array->dim[d];
        int place = d;
        steps[d] = dim->stride && dim->extent > 1 ? llabs(dim->stride) : INT64_MAX;
        for (; place > 0 && steps[order[place - 1]] > steps[d]; place--) order[place] = order[place - 1];
        order[place] = d;
    }
}

/* Lays an array out in this order, with no gaps but that rows start at multiples of `alignment` bytes. */
static void lay_out(pipe_buffer *array, const int *order, int64_t alignment)
{
    const int64_t unit = alignment > element_size(array) ? alignment / element_size(array) : 1;
    int64_t stride = 1;
    for (int place = 0; place < array->dimensions; place++) {
        pipe_dim *dim = &array->dim[order[place]];
        dim->stride = stride;
        stride = times_by(stride, dim->extent);
        if (place > 0 || order[0] != 2) stride = plus(stride, unit - 1) / unit * unit;
    }
}

/* The layout that kernels like best, with the dimensions in the order that they have. */
static pipe_buffer tidied(const pipe_buffer *array)
{
    pipe_buffer tidy = *array;
    int order[PIPE_MAX_DIMENSIONS];
    sort_dimensions(array, order);
    lay_out(&tidy, order, ROW_ALIGNMENT);
    return tidy;
}

/* Between two arrays of one shape on the host. `order` has the outermost of the remaining dimensions last. */
static void copy_dimensions(char *to, const pipe_buffer *to_array, const char *from, const pipe_buffer *from_array,
                            const int *order, int remaining, int64_t run)
{
    if (remaining == 0) {
        memcpy(to, from, (size_t)run);
        return;
    }
    const int d = order[remaining - 1], count = to_array->dim[d].extent;
    const int64_t to_step = to_array->dim[d].stride * element_size(to_array);
    const int64_t from_step = from_array->dim[d].stride * element_size(to_array);
    /* A copy of a constant size is a single move. */
#define COPY_RUNS_OF(bytes) \
    case bytes: for (int i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, bytes); return;
    switch (remaining == 1 ? run : 0) {
        COPY_RUNS_OF(1) COPY_RUNS_OF(2) COPY_RUNS_OF(3) COPY_RUNS_OF(4) COPY_RUNS_OF(6) COPY_RUNS_OF(8) COPY_RUNS_OF(12)
    }
    for (int i = 0; i < count; i++)
        copy_dimensions(to + i * to_step, to_array, from + i * from_step, from_array, order, remaining - 1, run);
}

static void copy_array(const pipe_buffer *to, const pipe_buffer *from)
{
    int order[PIPE_MAX_DIMENSIONS], joined = 0;
    int64_t run = 1;
    sort_dimensions(to, order);
    while (joined < to->dimensions && to->dim[order[joined]].stride == run && from->dim[order[joined]].stride == run)
        run *= to->dim[order[joined++]].extent;
    if (joined + 1 < to->dimensions && to->dim[order[joined]].extent <= 4) {
        /* A row at a time of each channel is quicker than a pixel at a time. */
        const int channel = order[joined];
        order[joined] = order[joined + 1];
        order[joined + 1] = channel;
    }
    copy_dimensions(to->host, to, from->host, from, order + joined, to->dimensions - joined, run * element_size(to));
}

/* Makes an array's buffer. One that kernels cannot use where it lies gets a tidy copy. */
static pipe_status take_array(struct call *call, int i)
{
    pipe_buffer *array = &call->array[i];
    struct buffer *buffer = &call->buffer[i];
    bool is_in_the_way = false;
    call->given[i] = *array;
    for (int other = 0; i >= INPUTS && other < i; other++) is_in_the_way |= overlap(array, &call->given[other]);
    if (is_in_the_way && !array->host)
        return refuse(call, i, "shares its memory on the device with another array; give it its own");
    const bool is_copied = array->host && (is_in_the_way || (backend.needs_tidy_copy && backend.needs_tidy_copy(call, i)));
    if (is_copied) *array = tidied(array);
    find_span(array, &buffer->first, &buffer->end);
    buffer->memory[HOST] = is_copied ? NULL : array->host;
    buffer->memory[DEVICE] = array->texture ? &array->texture : array->mem;
    if (is_resident(call, i)) return PIPE_OK;
    TRY(allocate(call, i, HOST, buffer->end));
    buffer->block[HOST] = NULL; /* It stands for the caller's memory, so it is kept until the run ends. */
    if (is_copied) array->host = buffer->memory[HOST];
    if (is_copied && i < INPUTS) copy_array(array, &call->given[i]);
    return PIPE_OK;
}

/* Moves an output from its tidy copy, if it has one, to where the caller wants it. */
static void deliver(struct call *call, int i)
{
    if (call->given[i].host != call->array[i].host) copy_array(&call->given[i], &call->array[i]);
}

/* For an input whose bounds are promised to start elsewhere than at 0. */
HELPER pipe_status move_input(struct call *call, int i, int d, int64_t origin)
{
    pipe_dim *dim = &call->array[i].dim[d];
    const int64_t min = plus(origin, dim->min);
    if (min < INT32_MIN || min > INT32_MAX)
        return fail(call->context, PIPE_ERROR_BOUNDS, "input '%s' would start outside Int(32)", call->specs[i]->name);
    dim->min = (int32_t)min;
    return PIPE_OK;
}

/* Only a hand schedule that needs a constant count of channels leaves calls that no variant serves. */
static pipe_status refuse_channels(struct call *call)
{
    return fail(call->context, PIPE_ERROR_INPUT, "the schedule was not exported for this number of channels; "
                "promise the number with bound() or set_bounds(), and export again");
}

/* For NAME_shape: one dimension of an output, and then its strides. */
HELPER pipe_status size_dimension(struct call *call, int i, int d, int64_t min, int64_t extent)
{
    if (min < INT32_MIN || min > INT32_MAX || extent > INT32_MAX || plus(min, extent) - 1 > INT32_MAX)
        return fail(call->context, PIPE_ERROR_BOUNDS, "output '%s' would leave Int(32); ask for less",
                    call->specs[i]->name);
    call->array[i].dim[d] = (pipe_dim){(int32_t)min, extent > 0 ? (int32_t)extent : 0, 0, 0};
    return PIPE_OK;
}

HELPER pipe_status lack_usual_extent(struct call *call, int i, int d)
{
    return refuse(call, i, "has no usual extent in dimension %d; choose its size", d);
}

/* An output is planar if the first input is. */
HELPER pipe_status lay_out_output(struct call *call, int i)
{
    const pipe_dim *first = call->array[0].dim;
    const bool is_planar = INPUTS && call->specs[0]->has_channels && first[2].extent > 1
                           && llabs(first[2].stride) > llabs(first[0].stride);
    static const int planar[] = {0, 1, 2, 3, 4, 5, 6, 7}, interleaved[] = {2, 0, 1, 3, 4, 5, 6, 7};
    call->array[i].type = call->specs[i]->type;
    call->array[i].dimensions = call->specs[i]->dimensions;
    lay_out(&call->array[i], call->specs[i]->has_channels && !is_planar ? interleaved : planar, 1);
    return PIPE_OK;
}
