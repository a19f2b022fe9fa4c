/* ---- The target: fragment shaders. First, what describes them. ---- */

enum {
    GLSL = @glsl@, /* 100, 300 (ES) or 330 */
    LARGEST_SIDE = 1 << 15, /* of a texture */
    USUAL_LIMIT = @largest_texture@,
    PROGRAMS = @program_count@,
    MOST_SAMPLERS = @most_samplers@,
    MOST_UNIFORMS = @most_uniforms@
};

static const char *const vertex_shader[] = {
    @vertex_shader@
};

/* What a shader sees in a texture. */
enum kind { NORMALIZED, UNSIGNED, SIGNED, FLOATING };

struct texture {
    unsigned name;
    int width, height, components;
    enum kind kind;
    int size;     /* of a component */
    bool is_wide; /* each texel holds the next bytes of a row, from several pixels */
    struct texture *next;
    bool is_taken, was_taken;
};

/* A box of a buffer's memory on the host, and where it lies in a texture. */
struct box {
    int dimensions, channel, per_texel; /* the dimension of the channels, or -1, and how many share a texel */
    int size;                           /* of an element */
    int64_t offset;
    const int64_t *extents, *strides;
    const int64_t *across, *down; /* the texels of a step in each dimension, and then from one plane to the next */
};

struct program_spec {
    int number;
    const char *file;
    const char *const *lines;    /* of its source. Each of these lists ends with NULL. */
    const char *const *samplers; /* their names */
    const char *const *uniforms;
    const char *uniform_types;   /* f, i or u for each */
};

struct program {
    unsigned name;
    int viewport, uniform[MOST_UNIFORMS]; /* their locations */
};

/* What is current on a thread. */
struct egl_binding {
    unsigned api;
    void *display, *draw, *read, *context;
};

enum { MOST_SETTINGS = 64, TEXTURE_SETTINGS = 9 };

/* The state of the caller's context, while ours is in force. */
struct saved_state {
    slot setting[MOST_SETTINGS];
    int program, framebuffer[2], vertex_array, unit, texture[MOST_SAMPLERS][2];
    int viewport[4], colour_mask[4], polygon_mode[2], clip_origin, clip_depth, attribute[6];
    void *attribute_pointer;
};

struct device {
    struct opengl gl;
    struct egl egl;
    bool has_egl, is_private, is_ready, has_highp, is_legacy, has_clip_control;
    struct egl_binding own, before;
    struct saved_state saved;
    int version; /* as in OPENGL_FUNCTIONS */
    int64_t limit;
    unsigned framebuffer, corners, vertex_array;
    struct program program[PROGRAMS + 1]; /* each is built when it is first needed */
    struct texture *textures;

    /* Of the current run. */
    struct texture *texture[BUFFERS]; /* that shaders read and draw */
    struct texture given[ARRAYS];
    int given_settings[ARRAYS][TEXTURE_SETTINGS];
    bool does_not_fit;
};

/* `version` is as in OPENGL_FUNCTIONS. */
static bool supports(const struct device *device, int version)
{
    return version == LEGACY ? device->is_legacy : version == CLIP_CONTROL ? device->has_clip_control : device->version >= version;
}

static pipe_status opengl_status(NAME_context *context, const char *action)
{
    const unsigned code = context->device->gl.GetError();
    if (code == 0) return PIPE_OK;
    if (code == GL_OUT_OF_MEMORY)
        return fail(context, PIPE_ERROR_LIMIT, "OpenGL has no memory to %s; lower max_texture_size", action);
    return fail(context, PIPE_ERROR_DEVICE, "OpenGL could not %s: error 0x%04X", action, code);
}
