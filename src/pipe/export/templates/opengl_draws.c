/* ---- The host program's operations on textures ---- */

HELPER pipe_status drop_texture(struct call *call, int id)
{
    struct texture **texture = &call->context->device->texture[id];
    if (*texture) (*texture)->is_taken = false;
    *texture = NULL;
    return PIPE_OK;
}

HELPER pipe_status new_texture(struct call *call, int id, int64_t width, int64_t height, int components, int size,
                               enum kind kind, bool is_wide)
{
    const struct texture wanted = {.width = (int)width, .height = (int)height, .kind = kind, .size = size,
                                   .components = GLSL == 100 || components == 3 ? 4 : components, .is_wide = is_wide};
    drop_texture(call, id);
    return take_texture(call->context, wanted, &call->context->device->texture[id]);
}

HELPER pipe_status move_texture(struct call *call, int from, int to)
{
    struct texture **textures = call->context->device->texture;
    drop_texture(call, to);
    textures[to] = textures[from];
    textures[from] = NULL;
    return PIPE_OK;
}

HELPER pipe_status borrow_texture(struct call *call, int i)
{
    call->context->device->texture[i] = &call->context->device->given[i];
    return PIPE_OK;
}

HELPER pipe_status copy_box(struct call *call, int id, enum side to, const struct box *box)
{
    struct placement where = {.channel = box->channel, .per_texel = box->per_texel, .across = box->across, .down = box->down};
    for (int d = 0; d < box->dimensions; d++) where.pixels.dim[d] = (pipe_dim){0, (int32_t)box->extents[d], 0, box->strides[d]};
    where.pixels.dimensions = box->dimensions;
    where.pixels.type = (pipe_type)(PIPE_U8 - 1 + box->size);
    where.pixels.host = (char *)call->buffer[id].memory[HOST] + box->offset * box->size;
    return move_texels(call, call->context->device->texture[id], &where, to);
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

/* `viewport` has the x, y, width and height of the rectangle that is drawn. */
HELPER pipe_status draw(struct call *call, const struct program_spec *spec, int target, const int *sources,
                        const int64_t *viewport, const slot *uniforms)
{
    struct device *device = call->context->device;
    struct program *program = &device->program[spec->number];
    if (!program->name) TRY(build_program(call->context, spec, program));
    device->gl.UseProgram(program->name);
    for (unsigned unit = 0; sources[unit] != END; unit++) {
        device->gl.ActiveTexture(GL_TEXTURE0 + unit);
        device->gl.BindTexture(GL_TEXTURE_2D, device->texture[sources[unit]]->name);
    }
    TRY(aim_at(call->context, device->texture[target]));
    for (int i = 0; spec->uniform_types[i]; i++) {
        if (spec->uniform_types[i] == 'f') device->gl.Uniform1f(program->uniform[i], uniforms[i].f32);
        else if (spec->uniform_types[i] == 'i') device->gl.Uniform1i(program->uniform[i], uniforms[i].i32);
        else device->gl.Uniform1ui(program->uniform[i], uniforms[i].u32);
    }
    device->gl.Uniform4f(program->viewport, (float)viewport[0], (float)viewport[1], (float)viewport[2], (float)viewport[3]);
    device->gl.Viewport((int)viewport[0], (int)viewport[1], (int)viewport[2], (int)viewport[3]);
    device->gl.DrawArrays(GL_TRIANGLES, 0, 3);
    return opengl_status(call->context, "draw");
}

/* The shaders cannot serve this call, so the fallback variant will. */
HELPER pipe_status give_up(struct call *call)
{
    call->context->device->does_not_fit = true;
    return PIPE_ERROR_LIMIT;
}

/* Starts again on the CPU if the shaders gave up. */
HELPER pipe_status or_else(struct call *call, pipe_status status, procedure *fallback)
{
    if (!call->context->device->does_not_fit) return status;
    for (int id = FIRST_STAGE; id < BUFFERS; id++) release(call, id, HOST);
    return run_steps(call, "fallback", fallback);
}
