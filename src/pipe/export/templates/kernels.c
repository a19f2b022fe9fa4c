/* ---- What all devices that run kernels on buffers share ---- */

struct kernel {
    int number;
    const char *entry;
    const char *const *lines;   /* of its source, up to a NULL */
    const char *argument_sizes; /* a digit for each scalar */
    size_t threads[3];
    uint64_t local_bytes;
    bool rounds_division;
};

/* An array goes to the device and back in one piece, so it must be tidy, and an output must have no gaps. */
static bool is_untidy(const struct call *call, int i)
{
    const pipe_buffer *array = &call->array[i], tidy = tidied(array);
    int64_t first, end;
    for (int d = 0; d < array->dimensions; d++)
        if (array->dim[d].extent > 1 && array->dim[d].stride != tidy.dim[d].stride) return true;
    find_span(array, &first, &end);
    return i >= INPUTS && (uint64_t)end != pipe_bytes(array);
}
