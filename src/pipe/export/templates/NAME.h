/* The image pipeline NAME, exported by pipe for the target @target@.
 *
 *     NAME_context *context;
 *     if (NAME_create(&context, NULL) != PIPE_OK || NAME_run(context, ...) != PIPE_OK)
 *         fprintf(stderr, "%s\n", NAME_error(context));
 *     NAME_destroy(context);
 */

#ifndef NAME_H_INCLUDED
#define NAME_H_INCLUDED

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- What all exports share ---- */

#ifndef PIPE_BUFFER_VERSION
#define PIPE_BUFFER_VERSION 1

typedef enum pipe_status {
    PIPE_OK = 0,
    PIPE_ERROR_INPUT = 1,     /* a buffer, a Param or an option is not what the call takes */
    PIPE_ERROR_BOUNDS = 2,    /* the call would read outside an input, or go beyond a bound */
    PIPE_ERROR_LIMIT = 3,     /* there is not enough memory, or the work is beyond a limit of the device */
    PIPE_ERROR_NO_DEVICE = 4, /* this machine lacks the driver, the device or the processor's features */
    PIPE_ERROR_DEVICE = 5     /* the driver failed */
} pipe_status;

/* The low byte is the size of an element. A PIPE_BOOL is 0 or 1. */
typedef enum pipe_type {
    PIPE_BOOL = 0x001,
    PIPE_I8 = 0x101, PIPE_I16 = 0x102, PIPE_I32 = 0x104, PIPE_I64 = 0x108,
    PIPE_U8 = 0x201, PIPE_U16 = 0x202, PIPE_U32 = 0x204, PIPE_U64 = 0x208,
    PIPE_F16 = 0x302, PIPE_F32 = 0x304, PIPE_F64 = 0x308
} pipe_type;

#define PIPE_MAX_DIMENSIONS 8

typedef struct pipe_dim {
    int32_t min;    /* the coordinate of the first element */
    int32_t extent; /* the number of elements */
    int32_t whole;  /* for an input that is part of a larger image, that image's extent; else 0 */
    int64_t stride; /* from one element to the next, in elements; it may be negative */
} pipe_dim;

/* An array that the caller owns. Set one of host, mem and texture, and leave the others 0. */
typedef struct pipe_buffer {
    void *host;       /* memory */
    void *mem;        /* a cl_mem for an OpenCL export, or a device pointer for a CUDA one */
    uint32_t texture; /* a texture's name, for an OpenGL export */
    int64_t offset;   /* of the first element in host or mem, in elements */
    pipe_type type;
    int dimensions;
    pipe_dim dim[PIPE_MAX_DIMENSIONS]; /* in the Func's order: x, y, c */
} pipe_buffer;

/* An image of two dimensions, row after row. */
static inline pipe_buffer pipe_plane(const void *host, pipe_type type, int32_t width, int32_t height)
{
    pipe_buffer buffer;
    memset(&buffer, 0, sizeof buffer);
    memcpy(&buffer.host, &host, sizeof host); /* An input is never written, so it may be const. */
    buffer.type = type;
    buffer.dimensions = 2;
    buffer.dim[0].extent = width;
    buffer.dim[0].stride = 1;
    buffer.dim[1].extent = height;
    buffer.dim[1].stride = width;
    return buffer;
}

/* RRR... GGG... BBB... */
static inline pipe_buffer pipe_planar(const void *host, pipe_type type, int32_t width, int32_t height,
                                      int32_t channels)
{
    pipe_buffer buffer = pipe_plane(host, type, width, height);
    buffer.dimensions = 3;
    buffer.dim[2].extent = channels;
    buffer.dim[2].stride = buffer.dim[1].stride * height;
    return buffer;
}

/* RGB RGB RGB... */
static inline pipe_buffer pipe_interleaved(const void *host, pipe_type type, int32_t width, int32_t height,
                                           int32_t channels)
{
    pipe_buffer buffer = pipe_planar(host, type, width, height, channels);
    buffer.dim[0].stride = channels;
    buffer.dim[1].stride *= channels;
    buffer.dim[2].stride = 1;
    return buffer;
}

/* A GL_TEXTURE_2D whose first components are the channels, and whose row 0 is y = 0. For a Func of two
 * dimensions, `channels` is 0. */
static inline pipe_buffer pipe_texture(uint32_t name, pipe_type type, int32_t width, int32_t height,
                                       int32_t channels)
{
    pipe_buffer buffer = channels ? pipe_interleaved(NULL, type, width, height, channels)
                                  : pipe_plane(NULL, type, width, height);
    buffer.texture = name;
    return buffer;
}

/* The size of a buffer's elements when there are no gaps between them, or SIZE_MAX if that is too large. */
static inline size_t pipe_bytes(const pipe_buffer *buffer)
{
    size_t bytes = buffer->type & 0xff;
    for (int d = 0; d < buffer->dimensions; d++) {
        const size_t extent = buffer->dim[d].extent;
        bytes = extent && bytes > SIZE_MAX / extent ? SIZE_MAX : bytes * extent;
    }
    return bytes;
}

#endif

/* ---- This pipeline ---- */

/* Its built kernels and spare memory. One thread may use a context at a time; make one for each. */
typedef struct NAME_context NAME_context;

/* Zeroes give the defaults. */
typedef struct NAME_options {
    @options@
} NAME_options;

typedef struct NAME_params {
    @fields@
} NAME_params;

NAME_params NAME_default_params(void);

/* `options` may be NULL. A failure leaves a context too: ask it for the error, then destroy it. */
pipe_status NAME_create(NAME_context **context, const NAME_options *options);

/* Frees all that the context made. NULL does nothing. */
void NAME_destroy(NAME_context *context);

/* Computes the part of each output that its buffer describes. `params` may be NULL, for the defaults.
 * A call that is refused writes nothing.
 *
 * @arrays@
 */
pipe_status NAME_run(@run_parameters@);

/* Describes the usual outputs for these inputs: their types, their sizes, and strides with no gaps, planar if
 * the first input is. Give each its memory, pipe_bytes() of it. The inputs need none yet. */
pipe_status NAME_shape(@shape_parameters@);

/* Why the latest call failed, or "". The text lasts until the next call. */
const char *NAME_error(const NAME_context *context);

/* Which of the manifest's variants served the latest run, or "". "general" and "fallback" are slower.
 * The first large run that "general" serves says so on stderr, unless NAME.c is compiled with -DPIPE_QUIET. */
const char *NAME_variant(const NAME_context *context);

#ifdef __cplusplus
}
#endif

#endif
