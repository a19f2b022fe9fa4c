/* ---- The target: fragment shaders. First, what describes them. ---- */

enum {
    GLSL = @glsl@, /* 100, 300 (ES) or 330 */
    TABLE_ROW = @table_row@, /* the length of the rows into which a lone long dimension is folded */
    LARGEST_SIDE = 1 << 15, /* of a texture */
    USUAL_LIMIT = @largest_texture@,
    PROGRAMS = @program_count@,
    MOST_SURFACES = @most_surfaces@,
    MOST_STEPS = @most_steps@,
    MOST_VALUES = @most_values@,
    MOST_SAMPLERS = @most_samplers@,
    MOST_UNIFORMS = @most_uniforms@,
    PLANE = PIPE_MAX_DIMENSIONS /* stands for a dimension: that of the groups of channels that fill a texel */
};

static const char *const vertex_shader[] = {
    @vertex_shader@
};

struct box {
    bool is_used;
    int64_t min[PIPE_MAX_DIMENSIONS], extent[PIPE_MAX_DIMENSIONS];
};

/* What a shader sees in a texture. */
enum kind { NORMALIZED, UNSIGNED, SIGNED, FLOATING };

struct texture {
    unsigned name;
    int width, height, components;
    enum kind kind;
    int size; /* of a component */
    struct texture *next;
    bool is_taken, was_taken;
};

/* Where a box lies in a texture. Its slices stand side by side. */
struct atlas {
    int64_t width, height, slice_width, slice_height;
    int64_t across[PLANE + 1], down[PLANE + 1]; /* the texels from one slice to the next */
};

/* An input, a table or a stage, as textures hold it. Up to four channels share a texel. */
struct surface_spec {
    const char *name;
    int dimensions, channel; /* the dimension that counts the channels, or -1 */
    int first_channel, channels;
    bool is_wanted_on_host, may_be_wide;
    int values;
    struct {
        int buffer, size;
        enum kind kind;
        bool is_float_output; /* it is held as its bits, unless the call draws to float textures */
    } value[MOST_VALUES];
};

struct surface {
    const struct surface_spec *spec;
    int long_count, long_dimension[PIPE_MAX_DIMENSIONS]; /* all but the channels' */
    struct box whole;  /* what the call needs of it */
    struct box stored; /* what the host's memory has room for */
    int64_t stride[MOST_VALUES][PIPE_MAX_DIMENSIONS];
    struct box needed; /* by the current tile */
    double volume;     /* of what the whole of the current chain needs */
    struct box held;   /* by its textures */
    struct box seen;   /* by formulas: the box that is drawn, or else the one that is held */
    struct texture *texture[MOST_VALUES];
    struct atlas atlas[MOST_VALUES];
    bool is_callers, is_blank;
    bool is_wide; /* each texel holds the next bytes of a row, from several pixels */
};

/* The numbers that differ from draw to draw. */
struct frame {
    struct surface surface[MOST_SURFACES];
    int64_t slice[PIPE_MAX_DIMENSIONS], corner[2];
};

struct program_spec {
    int number;
    const char *file;
    const char *const *lines;    /* of its source. Each of these lists ends with NULL. */
    const char *const *samplers; /* their names */
    const char *const *uniforms;
    const char *uniform_types;   /* f, i or u for each */
};

/* It draws one plane of one value of a surface. */
struct shader {
    const struct program_spec *program;
    int value, plane;
    enum { FOR_ANY, FOR_BITS, FOR_FLOATS, FOR_WIDE } use;
    struct { int surface, value; } sampler[MOST_SAMPLERS];
    bool (*find_uniforms)(const struct call *, const struct frame *, slot *); /* false if they are too large */
};

/* A CPU kernel, or else a pass that draws a surface. */
struct step {
    const struct binding *bindings;
    pipe_status (*on_cpu)(struct call *);
    int surface, source_count, shader_count;
    const int *sources;
    void (*find_reads)(const struct call *, const struct frame *, struct box *); /* a box for each source */
    const struct shader *shaders;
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

enum { MOST_SETTINGS = 48, TEXTURE_SETTINGS = 9 };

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
    struct frame frame;
    struct texture given[ARRAYS];
    int given_settings[ARRAYS][TEXTURE_SETTINGS];
    const struct step *steps;
    int step_count, surface_count, chain_end[MOST_STEPS], next_cut;
    bool draws_floats, does_not_fit;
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
