/* ---- Textures, and copies to and from them ---- */

#define MOST_SPARE_BYTES ((int64_t)1 << 29)

static unsigned pixel_format(const struct texture *texture)
{
    static const unsigned formats[2][4] = {{GL_RED, GL_RG, GL_RGB, GL_RGBA},
                                           {GL_RED_INTEGER, GL_RG_INTEGER, GL_RGB_INTEGER, GL_RGBA_INTEGER}};
    return formats[texture->kind == UNSIGNED || texture->kind == SIGNED][texture->components - 1];
}

static unsigned pixel_type(const struct texture *texture)
{
    static const unsigned types[4][3] = {{GL_UNSIGNED_BYTE}, {0, GL_UNSIGNED_SHORT, GL_UNSIGNED_INT},
                                         {GL_BYTE, GL_SHORT, GL_INT}, {0, GL_HALF_FLOAT, GL_FLOAT}};
    return types[texture->kind][texture->size / 2];
}

static int internal_format(const struct device *device, const struct texture *texture)
{
    static const int formats[4][3][3] = {
        {{GL_R8, GL_RG8, GL_RGBA8}},
        {{0}, {GL_R16UI, GL_RG16UI, GL_RGBA16UI}, {GL_R32UI, GL_RG32UI, GL_RGBA32UI}},
        {{GL_R8I, GL_RG8I, GL_RGBA8I}, {GL_R16I, GL_RG16I, GL_RGBA16I}, {GL_R32I, GL_RG32I, GL_RGBA32I}},
        {{0}, {GL_R16F, GL_RG16F, GL_RGBA16F}, {GL_R32F, GL_RG32F, GL_RGBA32F}}};
    return device->version < 30 ? GL_RGBA : formats[texture->kind][texture->size / 2][texture->components / 2];
}

static int64_t texture_bytes(const struct texture *texture)
{
    return (int64_t)texture->width * texture->height * texture->components * texture->size;
}

/* Deletes the spare textures: all of them, or those that this run has had no use for. */
static void delete_textures(struct device *device, bool even_if_used)
{
    for (struct texture **link = &device->textures; *link;) {
        struct texture *texture = *link;
        if (texture->is_taken || (texture->was_taken && !even_if_used)) {
            link = &texture->next;
            continue;
        }
        if (device->is_ready) device->gl.DeleteTextures(1, &texture->name);
        *link = texture->next;
        free(texture);
    }
}

static pipe_status take_texture(NAME_context *context, struct texture wanted, struct texture **taken)
{
    struct device *device = context->device;
    struct texture *texture = device->textures;
    int64_t spare_bytes = 0;
    for (; texture; texture = texture->next) {
        if (texture->is_taken) continue;
        if (texture->width == wanted.width && texture->height == wanted.height && texture->kind == wanted.kind
            && texture->components == wanted.components && texture->size == wanted.size)
            break;
        spare_bytes += texture_bytes(texture);
    }
    if (!texture) {
        if (spare_bytes > MOST_SPARE_BYTES) delete_textures(device, true);
        if (!(texture = malloc(sizeof *texture))) return fail(context, PIPE_ERROR_LIMIT, "there is no memory");
        device->gl.GenTextures(1, &wanted.name);
        device->gl.BindTexture(GL_TEXTURE_2D, wanted.name);
        swap_texture_settings(device, NULL, false);
        device->gl.TexImage2D(GL_TEXTURE_2D, 0, internal_format(device, &wanted), wanted.width, wanted.height, 0,
                              pixel_format(&wanted), pixel_type(&wanted), NULL);
        const pipe_status status = opengl_status(context, "make a texture");
        if (status != PIPE_OK) {
            device->gl.DeleteTextures(1, &wanted.name);
            free(texture);
            return status;
        }
        wanted.next = device->textures;
        *(device->textures = texture) = wanted;
    }
    texture->is_taken = texture->was_taken = true;
    texture->is_wide = wanted.is_wide;
    *taken = texture;
    return PIPE_OK;
}

/* Tells whether the texture can be drawn to and read back. */
static bool attach(const struct device *device, unsigned name)
{
    device->gl.FramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, name, 0);
    return device->gl.CheckFramebufferStatus(GL_FRAMEBUFFER) == GL_FRAMEBUFFER_COMPLETE;
}

static pipe_status aim_at(NAME_context *context, const struct texture *texture)
{
    if (attach(context->device, texture->name)) return PIPE_OK;
    return fail(context, PIPE_ERROR_INPUT, "this device can neither draw to nor read a texture of %d %d-bit "
                "components of that kind; pass an RGBA texture, or host memory", texture->components, 8 * texture->size);
}

/* The form in which the attached texture can be read. OpenGL ES promises only four full-width components. */
static struct texture readable_form(const struct device *device, struct texture form)
{
    int format = 0, type = 0;
    if (device->version == 99) return form;
    device->gl.GetIntegerv(GL_IMPLEMENTATION_COLOR_READ_FORMAT, &format);
    device->gl.GetIntegerv(GL_IMPLEMENTATION_COLOR_READ_TYPE, &type);
    if ((unsigned)format == pixel_format(&form) && (unsigned)type == pixel_type(&form)) return form;
    form.components = 4;
    form.size = form.kind == NORMALIZED ? 1 : 4;
    return form;
}

/* Some pixels in the host's memory, and where they are in a texture. */
struct placement {
    pipe_buffer pixels;
    int channel, per_texel; /* the dimension of the channels, or -1, and how many share a texel */
    const int64_t *across, *down; /* as in a box */
    bool fills_alpha;
};

/* One plane's pixels, and the same among a texture's texels, if those are in `memory`. */
static void view_plane(const struct placement *where, const struct texture *texture, char *memory, int plane,
                       pipe_buffer *pixels, pipe_buffer *texels)
{
    const int64_t size = element_size(&where->pixels), texel = texture->components * texture->size / size;
    const int64_t across = texture->is_wide ? where->per_texel : texel, down = texture->width * texel;
    *pixels = where->pixels;
    if (where->channel >= 0) {
        pipe_dim *channels = &pixels->dim[where->channel];
        pixels->host = (char *)pixels->host + plane * where->per_texel * channels->stride * size;
        channels->extent -= plane * where->per_texel;
        if (channels->extent > where->per_texel) channels->extent = where->per_texel;
    }
    *texels = *pixels;
    const int last = pixels->dimensions;
    if (memory) texels->host = memory + plane * (where->across[last] * across + where->down[last] * down) * size;
    for (int d = 0; d < pixels->dimensions; d++)
        texels->dim[d].stride = d == where->channel ? 1 : where->across[d] * across + where->down[d] * down;
}

static bool lies_as_texels(const struct placement *where, const struct texture *texture)
{
    pipe_buffer pixels, texels;
    view_plane(where, texture, NULL, 0, &pixels, &texels);
    for (int d = 0; d < pixels.dimensions; d++)
        if (pixels.dim[d].extent > 1 && pixels.dim[d].stride != texels.dim[d].stride) return false;
    return pipe_bytes(&pixels) == (uint64_t)texture_bytes(texture);
}

static void fill_alpha(const struct texture *form, char *memory)
{
    slot one = {.u32 = form->kind == NORMALIZED ? 255 : 1};
    if (form->kind == FLOATING) one.u32 = form->size == 2 ? float_to_half(1) : float_to_bits(1);
    memset(memory, 0, (size_t)texture_bytes(form));
    for (int64_t at = 3 * form->size; form->components == 4 && at < texture_bytes(form); at += 4 * form->size)
        memcpy(memory + at, &one, (size_t)form->size);
}

/* Brings texels that were read in a wider form back to the texture's own, in place. */
static void narrow_texels(const struct texture *texture, const struct texture *form, char *memory)
{
    char *to = memory;
    for (const char *from = memory; from < memory + texture_bytes(form); from += 4 * form->size) {
        for (int c = 0; c < texture->components; c++, to += texture->size) {
            slot value = {0};
            memcpy(&value, from + c * form->size, (size_t)form->size);
            if (texture->kind == FLOATING && texture->size == 2) value.u16 = float_to_half(value.f32);
            memcpy(to, &value, (size_t)texture->size); /* The low bytes come first. */
        }
    }
}

static pipe_status move_texels(struct call *call, const struct texture *texture, const struct placement *where,
                               enum side to)
{
    const struct device *device = call->context->device;
    if (to == HOST) TRY(aim_at(call->context, texture));
    const struct texture form = to == HOST ? readable_form(device, *texture) : *texture;
    const bool is_widened = texture_bytes(&form) > texture_bytes(texture);
    const bool is_direct = !is_widened && lies_as_texels(where, texture);
    const int channels = where->channel < 0 ? 1 : where->pixels.dim[where->channel].extent;
    if (!is_direct) TRY(allocate(call, SCRATCH, HOST, texture_bytes(&form)));
    char *memory = is_direct ? where->pixels.host : call->buffer[SCRATCH].memory[HOST];
    if (to == HOST) {
        device->gl.ReadPixels(0, 0, form.width, form.height, pixel_format(&form), pixel_type(&form), memory);
        if (is_widened) narrow_texels(texture, &form, memory);
    } else if (!is_direct && where->fills_alpha) {
        fill_alpha(texture, memory);
    }
    for (int plane = 0; !is_direct && plane * where->per_texel < channels; plane++) {
        pipe_buffer pixels, texels;
        view_plane(where, texture, memory, plane, &pixels, &texels);
        copy_array(to == HOST ? &pixels : &texels, to == HOST ? &texels : &pixels);
    }
    if (to == DEVICE) {
        device->gl.BindTexture(GL_TEXTURE_2D, texture->name);
        device->gl.TexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, form.width, form.height, pixel_format(&form),
                                 pixel_type(&form), memory);
    }
    release(call, SCRATCH, HOST);
    return opengl_status(call->context, to == HOST ? "read a texture" : "write a texture");
}

/* ---- The caller's textures ---- */

/* Before ES 3.1, a texture's size shows only in which empty updates it takes. */
static bool takes_update_at(const struct device *device, const struct texture *texture, int x, int y)
{
    static const char nothing[16];
    device->gl.TexSubImage2D(GL_TEXTURE_2D, 0, x, y, 0, 0, pixel_format(texture), pixel_type(texture), nothing);
    return device->gl.GetError() == 0;
}

static bool has_its_size(const struct device *device, const struct texture *texture)
{
    int width = 0, height = 0;
    if (device->version < 31)
        return takes_update_at(device, texture, texture->width, texture->height)
               && !takes_update_at(device, texture, texture->width + 1, 0)
               && !takes_update_at(device, texture, 0, texture->height + 1);
    device->gl.GetTexLevelParameteriv(GL_TEXTURE_2D, 0, GL_TEXTURE_WIDTH, &width);
    device->gl.GetTexLevelParameteriv(GL_TEXTURE_2D, 0, GL_TEXTURE_HEIGHT, &height);
    return width == texture->width && height == texture->height;
}

static int attachment_number(const struct device *device, unsigned what)
{
    int number = 0;
    device->gl.GetFramebufferAttachmentParameteriv(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, what, &number);
    return number;
}

/* How many components a texture has, or 0 if they are not of the kind and the size that are wanted. */
static int count_components(const struct device *device, const struct texture *wanted)
{
    static const int kinds[] = {GL_UNSIGNED_NORMALIZED, GL_UNSIGNED_INT, GL_INT, GL_FLOAT};
    int count = 0;
    if (!attach(device, wanted->name) && device->version < 30) return 0;
    if (device->version >= 30
        && (attachment_number(device, GL_FRAMEBUFFER_ATTACHMENT_COMPONENT_TYPE) != kinds[wanted->kind]
            || attachment_number(device, GL_FRAMEBUFFER_ATTACHMENT_COLOR_ENCODING) == GL_SRGB))
        return 0;
    for (int bits = 0; count < 4; count++) {
        if (device->version >= 30) bits = attachment_number(device, GL_FRAMEBUFFER_ATTACHMENT_RED_SIZE + (unsigned)count);
        else device->gl.GetIntegerv(GL_RED_BITS + (unsigned)count, &bits);
        if (bits != 8 * wanted->size) break;
    }
    return count;
}

static pipe_status check_device_array(struct call *call, int i)
{
    static const char *const endings[] = {"", "UI", "I", "F"};
    struct device *device = call->context->device;
    pipe_buffer *array = &call->array[i];
    const pipe_type type = array->type;
    const int channels = array->dimensions == 3 ? array->dim[2].extent : 1;
    struct texture texture = {
        .name = array->texture, .width = array->dim[0].extent, .height = array->dim[1].extent,
        .kind = type == PIPE_U8 ? NORMALIZED : type >= PIPE_F16 ? FLOATING : type > PIPE_U8 ? UNSIGNED : SIGNED,
        .size = (int)element_size(array)};
    if (!array->texture) return refuse(call, i, "is a cl_mem, but this export is for OpenGL; set host or texture");
    if (array->dimensions != 2 + call->specs[i]->has_channels || channels > 4 || texture.width > LARGEST_SIDE
        || texture.height > LARGEST_SIDE)
        return refuse(call, i, "cannot be a texture, which holds x, y and up to 4 channels; pass host memory");
    if (type == PIPE_BOOL || texture.size == 8 || (GLSL == 100 && type != PIPE_U8))
        return refuse(call, i, "is %s, which no texture holds in GLSL %d; pass host memory", type_name(type), GLSL);
    if (device->gl.IsTexture(texture.name)) device->gl.BindTexture(GL_TEXTURE_2D, texture.name);
    if (!device->gl.IsTexture(texture.name) || device->gl.GetError())
        return refuse(call, i, "is not the name of a GL_TEXTURE_2D in this context");
    swap_texture_settings(device, device->given_settings[i], false);
    device->given[i] = texture;
    texture.components = count_components(device, &texture);
    if (device->gl.GetError() || texture.components < channels)
        return refuse(call, i, "has the wrong format; make the texture GL_RGBA%d%s", 8 * texture.size, endings[texture.kind]);
    if (!has_its_size(device, &texture))
        return refuse(call, i, "is said to be %d x %d, which its texture is not", texture.width, texture.height);
    device->given[i] = texture;
    /* This is the layout of its copy on the host, should it need one. */
    array->offset = 0;
    lay_out(array, array->dimensions == 3 ? (const int[]){2, 0, 1} : (const int[]){0, 1}, 1);
    return PIPE_OK;
}

static pipe_status transfer(struct call *call, int id, enum side to)
{
    static const int64_t across[4] = {1}, down[4] = {0, 1};
    struct placement where = {call->array[id], call->array[id].dimensions == 3 ? 2 : -1, 4, across, down, true};
    where.pixels.host = call->buffer[id].memory[HOST];
    return move_texels(call, &call->context->device->given[id], &where, to);
}
