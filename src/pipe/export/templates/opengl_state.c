/* ---- The caller's state is set aside during a call, so that it neither spoils the passes nor is changed ---- */

static const struct {
    int version;
    enum { SWITCH, PIXEL_STORE, PIXEL_TRANSFER, CLAMP, BUFFER } kind;
    unsigned name, target;
    int neutral;
} gl_settings[] = {
    @settings@
    {20, SWITCH, GL_BLEND, 0, 0},
    {20, SWITCH, GL_SCISSOR_TEST, 0, 0},
    {20, BUFFER, GL_ARRAY_BUFFER_BINDING, GL_ARRAY_BUFFER, 0},
    {30, BUFFER, GL_PIXEL_PACK_BUFFER_BINDING, GL_PIXEL_PACK_BUFFER, 0},
    {30, BUFFER, GL_PIXEL_UNPACK_BUFFER_BINDING, GL_PIXEL_UNPACK_BUFFER, 0}
};

/* Makes every setting neutral, or gives it back its saved value. */
static void swap_settings(struct device *device, bool restores)
{
    const struct opengl *gl = &device->gl;
    for (size_t i = 0; i < sizeof gl_settings / sizeof *gl_settings; i++) {
        const unsigned name = gl_settings[i].name;
        const int kind = gl_settings[i].kind;
        slot *saved = &device->saved.setting[i];
        if (!supports(device, gl_settings[i].version)) continue;
        if (!restores && kind == SWITCH) saved->i32 = gl->IsEnabled(name);
        else if (!restores && kind == PIXEL_TRANSFER) gl->GetFloatv(name, &saved->f32);
        else if (!restores) gl->GetIntegerv(name, &saved->i32);
        const int value = restores ? saved->i32 : gl_settings[i].neutral;
        if (kind == SWITCH) (value ? gl->Enable : gl->Disable)(name);
        else if (kind == PIXEL_STORE) gl->PixelStorei(name, value);
        else if (kind == PIXEL_TRANSFER) gl->PixelTransferf(name, restores ? saved->f32 : (float)value);
        else if (kind == CLAMP) gl->ClampColor(name, (unsigned)value);
        else gl->BindBuffer(gl_settings[i].target, (unsigned)value);
    }
}

static void set_state_aside(struct device *device)
{
    static const unsigned attribute[] = {
        GL_VERTEX_ATTRIB_ARRAY_ENABLED, GL_VERTEX_ATTRIB_ARRAY_BUFFER_BINDING, GL_VERTEX_ATTRIB_ARRAY_SIZE,
        GL_VERTEX_ATTRIB_ARRAY_TYPE, GL_VERTEX_ATTRIB_ARRAY_NORMALIZED, GL_VERTEX_ATTRIB_ARRAY_STRIDE};
    const struct opengl *gl = &device->gl;
    struct saved_state *saved = &device->saved;
    /* Errors from before are not ours to report. A lost context gives one for ever. */
    for (int i = 0; i < 16 && gl->GetError(); i++) continue;
    swap_settings(device, false);
    gl->GetIntegerv(GL_CURRENT_PROGRAM, &saved->program);
    gl->GetIntegerv(GL_FRAMEBUFFER_BINDING, &saved->framebuffer[0]);
    gl->GetIntegerv(GL_VIEWPORT, saved->viewport);
    gl->GetIntegerv(GL_COLOR_WRITEMASK, saved->colour_mask);
    gl->ColorMask(1, 1, 1, 1);
    gl->GetIntegerv(GL_ACTIVE_TEXTURE, &saved->unit);
    for (unsigned unit = MOST_SAMPLERS; unit--;) {
        gl->ActiveTexture(GL_TEXTURE0 + unit);
        gl->GetIntegerv(GL_TEXTURE_BINDING_2D, &saved->texture[unit][0]);
        if (device->version < 30) continue;
        gl->GetIntegerv(GL_SAMPLER_BINDING, &saved->texture[unit][1]);
        gl->BindSampler(unit, 0);
    }
    if (device->version >= 30) {
        gl->GetIntegerv(GL_READ_FRAMEBUFFER_BINDING, &saved->framebuffer[1]);
        gl->GetIntegerv(GL_VERTEX_ARRAY_BINDING, &saved->vertex_array);
    } else {
        for (int i = 0; i < 6; i++) gl->GetVertexAttribiv(0, attribute[i], &saved->attribute[i]);
        gl->GetVertexAttribPointerv(0, GL_VERTEX_ATTRIB_ARRAY_POINTER, &saved->attribute_pointer);
    }
    if (device->version == 99) {
        gl->GetIntegerv(GL_POLYGON_MODE, saved->polygon_mode);
        gl->PolygonMode(GL_FRONT_AND_BACK, GL_FILL);
    }
    if (device->has_clip_control) {
        gl->GetIntegerv(GL_CLIP_ORIGIN, &saved->clip_origin);
        gl->GetIntegerv(GL_CLIP_DEPTH_MODE, &saved->clip_depth);
        gl->ClipControl(GL_LOWER_LEFT, (unsigned)saved->clip_depth);
    }
}

static void put_state_back(struct device *device)
{
    const struct opengl *gl = &device->gl;
    const struct saved_state *saved = &device->saved;
    const int *mask = saved->colour_mask, *attribute = saved->attribute;
    /* A program that was deleted while in use went as soon as ours took its place. */
    gl->UseProgram(gl->IsProgram((unsigned)saved->program) ? (unsigned)saved->program : 0);
    gl->BindFramebuffer(GL_FRAMEBUFFER, (unsigned)saved->framebuffer[0]);
    gl->Viewport(saved->viewport[0], saved->viewport[1], saved->viewport[2], saved->viewport[3]);
    gl->ColorMask(mask[0] != 0, mask[1] != 0, mask[2] != 0, mask[3] != 0);
    for (unsigned unit = 0; unit < MOST_SAMPLERS; unit++) {
        gl->ActiveTexture(GL_TEXTURE0 + unit);
        gl->BindTexture(GL_TEXTURE_2D, (unsigned)saved->texture[unit][0]);
        if (device->version >= 30) gl->BindSampler(unit, (unsigned)saved->texture[unit][1]);
    }
    gl->ActiveTexture((unsigned)saved->unit);
    if (device->version >= 30) {
        gl->BindFramebuffer(GL_READ_FRAMEBUFFER, (unsigned)saved->framebuffer[1]);
        gl->BindVertexArray((unsigned)saved->vertex_array);
    } else {
        gl->BindBuffer(GL_ARRAY_BUFFER, (unsigned)attribute[1]);
        gl->VertexAttribPointer(0, attribute[2], (unsigned)attribute[3], attribute[4] != 0, attribute[5],
                                saved->attribute_pointer);
        (attribute[0] ? gl->EnableVertexAttribArray : gl->DisableVertexAttribArray)(0);
    }
    if (device->version == 99) gl->PolygonMode(GL_FRONT_AND_BACK, (unsigned)saved->polygon_mode[0]);
    if (device->has_clip_control) gl->ClipControl((unsigned)saved->clip_origin, (unsigned)saved->clip_depth);
    swap_settings(device, true);
}

/* Makes the bound texture read as it is stored. `saved`, if not NULL, takes its old settings, or gives them back. */
static void swap_texture_settings(const struct device *device, int *saved, bool restores)
{
    static const int neutral[TEXTURE_SETTINGS][2] = {
        {GL_TEXTURE_MIN_FILTER, GL_NEAREST}, {GL_TEXTURE_MAG_FILTER, GL_NEAREST},
        {GL_TEXTURE_WRAP_S, GL_CLAMP_TO_EDGE}, {GL_TEXTURE_WRAP_T, GL_CLAMP_TO_EDGE},
        {GL_TEXTURE_BASE_LEVEL, 0}, {GL_TEXTURE_SWIZZLE_R, GL_RED}, {GL_TEXTURE_SWIZZLE_R + 1, GL_RED + 1},
        {GL_TEXTURE_SWIZZLE_R + 2, GL_RED + 2}, {GL_TEXTURE_SWIZZLE_R + 3, GL_RED + 3}};
    for (int i = 0; i < (saved && device->version >= 30 ? TEXTURE_SETTINGS : 4); i++) {
        if (saved && !restores) device->gl.GetTexParameteriv(GL_TEXTURE_2D, (unsigned)neutral[i][0], &saved[i]);
        device->gl.TexParameteri(GL_TEXTURE_2D, (unsigned)neutral[i][0], restores ? saved[i] : neutral[i][1]);
    }
}
