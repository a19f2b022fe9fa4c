/* The host of the image pipeline NAME, exported by pipe for the target @target@. See NAME.h.
 *
 * First comes the code that is the same for every pipeline, then this pipeline's kernels, checks and steps,
 * and last the public functions.
 */

#if defined(__linux__) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif

#include "NAME.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    INPUTS = @input_count@,
    ARRAYS = @array_count@, /* the inputs, then the outputs */
    FIRST_STAGE = @first_stage@,
    MOST_BINDINGS = @most_bindings@,
    ROW_ALIGNMENT = @row_alignment@ /* in bytes, which the fast variants rely on */
};

/* The buffers: the arrays, then the tables, then the stored stages. */
enum {
    END = -1, /* of a list of them */
    @buffers@,
    BUFFERS,
    SCRATCH = BUFFERS /* one more, for the host's own use */
};

@support@

@runtime@

/* ---- The pipeline ---- */

/* Generated code keeps values and comparisons that a simplification has made needless. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#endif
#endif

@pipeline@

#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

/* ---- Calls ---- */

static pipe_status begin(struct call *call, NAME_context *context, const NAME_params *params,
                         const pipe_buffer *const *given)
{
    memset(call, 0, sizeof *call);
    call->context = context;
    if (!context) return PIPE_ERROR_INPUT;
    if (context->status != PIPE_OK) return context->status;
    context->message[0] = '\0';
    call->params = params ? *params : NAME_default_params();
    TRY(check_ranges(call, !params));
    for (int i = 0; i < ARRAYS; i++) {
        call->specs[i] = &array_specs[i];
        if (!given[i]) return refuse(call, i, "is NULL; pass a pipe_buffer");
        if (i < INPUTS) TRY(describe(call, i, given[i]));
    }
    return place_inputs(call);
}

static pipe_status compute(struct call *call, const pipe_buffer *const *given)
{
    bool is_empty = true;
    for (int i = INPUTS; i < ARRAYS; i++) {
        TRY(describe(call, i, given[i]));
        is_empty = is_empty && pipe_bytes(&call->array[i]) == 0;
    }
    for (int i = 0; i < ARRAYS; i++) TRY(check_memory(call, i));
    if (is_empty) return PIPE_OK;
    TRY(check_bounds(call));
    for (int i = 0; i < ARRAYS; i++) TRY(take_array(call, i));
    TRY(dispatch(call));
    for (int i = INPUTS; i < ARRAYS; i++) deliver(call, i);
    return PIPE_OK;
}

NAME_params NAME_default_params(void)
{
    return (NAME_params){@defaults@};
}

pipe_status NAME_create(NAME_context **context, const NAME_options *options)
{
    static const NAME_options defaults;
    if (!context) return PIPE_ERROR_INPUT;
    *context = calloc(1, sizeof **context);
    if (!*context) return PIPE_ERROR_LIMIT;
    (*context)->variant = "";
    return (*context)->status = backend.open(*context, options ? options : &defaults);
}

void NAME_destroy(NAME_context *context)
{
    if (!context) return;
    trim_pool(context, true);
    for (int id = 0; id < FIRST_STAGE; id++)
        if (context->kept[id]) backend.discard(context, context->kept[id]);
    backend.close(context);
    free(context);
}

pipe_status NAME_run(@run_parameters@)
{
    const pipe_buffer *const given[] = {@array_names@};
    struct call call;
    pipe_status status = begin(&call, context, params, given);
    if (!context) return status;
    context->variant = "";
    if (status == PIPE_OK && backend.enter) status = backend.enter(context);
    if (status != PIPE_OK) return status;
    status = compute(&call, given);
    if (backend.leave) backend.leave(context);
    trim_pool(context, false);
    return status;
}

pipe_status NAME_shape(@shape_parameters@)
{
    const pipe_buffer *const given[] = {@array_names@};
    pipe_buffer *const outputs[] = {@output_names@};
    struct call call;
    TRY(begin(&call, context, params, given));
    TRY(size_outputs(&call));
    for (int i = INPUTS; i < ARRAYS; i++) *outputs[i - INPUTS] = call.array[i];
    return PIPE_OK;
}

const char *NAME_error(const NAME_context *context)
{
    return context ? context->message : "there is no context: none was passed, or there was no memory for it";
}

const char *NAME_variant(const NAME_context *context)
{
    return context ? context->variant : "";
}
