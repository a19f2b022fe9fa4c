/* ---- Surfaces in textures, and the draws of a pass ---- */

/* In GLSL 100, every texel is four bytes. */
static int channels_per_texel(const struct surface *surface, int value)
{
    const int room = GLSL == 100 ? 4 / surface->spec->value[value].size : 4;
    return surface->spec->channels < room ? surface->spec->channels : room;
}

/* Slices go below each other while there is room, since that is how an array has them. */
static struct atlas atlas_of(const struct surface *surface, int value, const struct box *box, int64_t limit)
{
    const int count = surface->long_count, *dimension = surface->long_dimension;
    const int per_texel = channels_per_texel(surface, value), planes = (surface->spec->channels - 1) / per_texel + 1;
    struct atlas atlas = {.width = count ? box->extent[dimension[0]] : 1, .height = count > 1 ? box->extent[dimension[1]] : 1};
    if (count == 1) {
        atlas.height = (atlas.width - 1) / TABLE_ROW + 1;
        if (atlas.width > TABLE_ROW) atlas.width = TABLE_ROW;
    }
    atlas.slice_width = atlas.width;
    atlas.slice_height = atlas.height;
    for (int i = count < 2 ? count : 2; i <= count; i++) {
        const int d = i < count ? dimension[i] : PLANE;
        const int64_t slices = i < count ? box->extent[d] : planes;
        if (count == 1 || times_by(atlas.height, slices) <= limit || atlas.height <= atlas.width)
            atlas.height = times_by(atlas.down[d] = atlas.height, slices);
        else
            atlas.width = times_by(atlas.across[d] = atlas.width, slices);
    }
    return atlas;
}

static void drop_textures(struct surface *surface)
{
    if (surface->is_callers || !surface->held.is_used) return;
    for (int value = 0; value < surface->spec->values; value++) surface->texture[value]->is_taken = false;
    surface->held.is_used = false;
}

/* Gives a surface new textures, with room for a box. */
static pipe_status hold(NAME_context *context, struct surface *surface, const struct box *box)
{
    drop_textures(surface);
    for (int value = 0; value < surface->spec->values; value++) {
        const struct atlas atlas = surface->atlas[value] = atlas_of(surface, value, box, context->device->limit);
        const int channels = channels_per_texel(surface, value);
        struct texture wanted = {.width = (int)atlas.width, .height = (int)atlas.height, .components = 4, .size = 1};
        if (GLSL != 100) {
            const bool is_float = context->device->draws_floats && surface->spec->value[value].is_float_output;
            wanted.components = channels == 3 ? 4 : channels;
            wanted.kind = is_float ? FLOATING : surface->spec->value[value].kind;
            wanted.size = surface->spec->value[value].size;
        }
        if (surface->is_wide) {
            const int pixel = channels * wanted.size, words = pixel == 3 ? 4 : pixel;
            const int width = (wanted.width * pixel - 1) / (4 * words) + 1;
            wanted = (struct texture){.width = width, .height = wanted.height, .components = words, .kind = UNSIGNED, .size = 4};
        }
        TRY(take_texture(context, wanted, &surface->texture[value]));
    }
    surface->held = *box;
    surface->is_blank = false;
    return PIPE_OK;
}

/* Copies the box that a surface's textures hold, from the host's memory or into it. */
static pipe_status move_surface(struct call *call, const struct surface *surface, enum side to)
{
    const struct surface_spec *spec = surface->spec;
    for (int value = 0; value < spec->values; value++) {
        struct buffer *buffer = &call->buffer[spec->value[value].buffer];
        struct placement where = {.channel = spec->channel, .per_texel = channels_per_texel(surface, value)};
        int64_t offset = 0;
        TRY(bring(call, spec->value[value].buffer, HOST));
        if (to == HOST) buffer->is_current[DEVICE] = false;
        for (int d = 0; d < spec->dimensions; d++) {
            where.pixels.dim[d] = (pipe_dim){0, (int32_t)surface->held.extent[d], 0, surface->stride[value][d]};
            offset += (surface->held.min[d] - surface->stored.min[d]) * surface->stride[value][d];
        }
        where.is_wide = surface->is_wide;
        where.pixels.dimensions = spec->dimensions;
        where.pixels.type = (pipe_type)(PIPE_U8 - 1 + spec->value[value].size);
        where.pixels.host = (char *)buffer->memory[HOST] + offset * spec->value[value].size;
        memcpy(where.across, surface->atlas[value].across, sizeof where.across);
        memcpy(where.down, surface->atlas[value].down, sizeof where.down);
        if (surface->long_count > 0) where.across[surface->long_dimension[0]] = 1;
        if (surface->long_count > 1) where.down[surface->long_dimension[1]] = 1;
        TRY(move_texels(call, surface->texture[value], &where, to));
    }
    return PIPE_OK;
}

static void add_shader(const struct opengl *gl, unsigned program, unsigned kind, const char *const *lines, char *text,
                       int room)
{
    const unsigned shader = gl->CreateShader(kind);
    int count = 0;
    while (lines[count]) count++;
    gl->ShaderSource(shader, count, lines, NULL);
    gl->CompileShader(shader);
    gl->GetShaderInfoLog(shader, room, NULL, text + strlen(text));
    gl->AttachShader(program, shader);
    gl->DeleteShader(shader);
}

static pipe_status build_program(NAME_context *context, const struct program_spec *spec, struct program *program)
{
    enum { ROOM = 1024 };
    const struct opengl *gl = &context->device->gl;
    const unsigned name = gl->CreateProgram();
    char text[3 * ROOM] = "";
    int is_linked = 0;
    add_shader(gl, name, GL_VERTEX_SHADER, vertex_shader, text, ROOM);
    add_shader(gl, name, GL_FRAGMENT_SHADER, spec->lines, text, ROOM);
    gl->BindAttribLocation(name, 0, "corner");
    gl->LinkProgram(name);
    gl->GetProgramiv(name, GL_LINK_STATUS, &is_linked);
    if (!is_linked) {
        gl->GetProgramInfoLog(name, ROOM, NULL, text + strlen(text));
        gl->DeleteProgram(name);
        return fail(context, PIPE_ERROR_DEVICE, "OpenGL could not build %s:\n%s", spec->file, text);
    }
    gl->UseProgram(program->name = name);
    program->viewport = gl->GetUniformLocation(name, "viewport");
    for (int i = 0; spec->samplers[i]; i++) gl->Uniform1i(gl->GetUniformLocation(name, spec->samplers[i]), i);
    for (int i = 0; spec->uniforms[i]; i++) program->uniform[i] = gl->GetUniformLocation(name, spec->uniforms[i]);
    return PIPE_OK;
}

/* The shaders cannot serve this call, so the fallback variant will. */
static pipe_status give_up(struct device *device)
{
    device->does_not_fit = true;
    return PIPE_ERROR_LIMIT;
}

/* Draws the slice of a surface that the frame names. */
static pipe_status draw_slice(struct call *call, const struct shader *shader, const struct surface *surface)
{
    struct device *device = call->context->device;
    const struct program *program = &device->program[shader->program->number];
    const struct atlas *atlas = &surface->atlas[shader->value];
    const int *dimension = surface->long_dimension;
    int64_t *corner = device->frame.corner, size[2] = {atlas->slice_width, atlas->slice_height};
    slot values[MOST_UNIFORMS];
    for (int axis = 0; axis < 2; axis++) {
        const int64_t *steps = axis ? atlas->down : atlas->across;
        corner[axis] = steps[PLANE] * shader->plane;
        if (surface->long_count < 2) continue;
        size[axis] = surface->seen.extent[dimension[axis]];
        corner[axis] += surface->seen.min[dimension[axis]] - surface->held.min[dimension[axis]];
        for (int i = 2; i < surface->long_count; i++) corner[axis] += steps[dimension[i]] * device->frame.slice[dimension[i]];
    }
    if (surface->is_wide) size[0] = surface->texture[0]->width;
    if (!shader->find_uniforms(call, &device->frame, values)) return give_up(device);
    for (int i = 0; shader->program->uniform_types[i]; i++) {
        const char type = shader->program->uniform_types[i];
        if (type == 'f') device->gl.Uniform1f(program->uniform[i], values[i].f32);
        else if (type == 'i') device->gl.Uniform1i(program->uniform[i], values[i].i32);
        else device->gl.Uniform1ui(program->uniform[i], values[i].u32);
    }
    device->gl.Uniform4f(program->viewport, (float)corner[0], (float)corner[1], (float)size[0], (float)size[1]);
    device->gl.Viewport((int)corner[0], (int)corner[1], (int)size[0], (int)size[1]);
    device->gl.DrawArrays(GL_TRIANGLES, 0, 3);
    return PIPE_OK;
}

/* Counts through the slices of the box that is drawn, and comes back to the first with false. */
static bool next_slice(const struct surface *surface, int64_t *slice)
{
    for (int i = 2; i < surface->long_count; i++) {
        const int d = surface->long_dimension[i];
        if (++slice[d] < surface->seen.extent[d]) return true;
        slice[d] = 0;
    }
    return false;
}

/* Draws what the current tile needs of a pass's surface. Its sources are in their textures. */
static pipe_status draw_pass(struct call *call, const struct step *step)
{
    struct device *device = call->context->device;
    struct surface *surfaces = device->frame.surface, *surface = &surfaces[step->surface];
    if (!surface->is_callers) TRY(hold(call->context, surface, &surface->needed));
    surface->seen = surface->needed;
    for (int i = 0; i < step->source_count; i++) surfaces[step->sources[i]].seen = surfaces[step->sources[i]].held;
    for (const struct shader *shader = step->shaders; shader < step->shaders + step->shader_count; shader++) {
        struct program *program = &device->program[shader->program->number];
        if (surface->is_wide != (shader->use == FOR_WIDE)) continue;
        if (shader->use == (device->draws_floats ? FOR_BITS : FOR_FLOATS)) continue;
        if (!program->name) TRY(build_program(call->context, shader->program, program));
        device->gl.UseProgram(program->name);
        for (unsigned unit = 0; shader->program->samplers[unit]; unit++) {
            device->gl.ActiveTexture(GL_TEXTURE0 + unit);
            device->gl.BindTexture(GL_TEXTURE_2D,
                                   surfaces[shader->sampler[unit].surface].texture[shader->sampler[unit].value]->name);
        }
        TRY(aim_at(call->context, surface->texture[shader->value]));
        do TRY(draw_slice(call, shader, surface));
        while (next_slice(surface, device->frame.slice));
    }
    for (int value = 0; surface->is_callers && value < surface->spec->values; value++)
        call->buffer[surface->spec->value[value].buffer].is_current[DEVICE] = true;
    return opengl_status(call->context, "draw");
}
