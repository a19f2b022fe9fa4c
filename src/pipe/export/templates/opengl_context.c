/* ---- Finding, making and entering a context ---- */

static bool load_egl(struct egl *egl)
{
    void *library = load_library(egl_libraries);
#define FIND_EGL(result, name, parameters) && find_function(library, "egl" #name, &egl->name)
    return library EGL_FUNCTIONS(FIND_EGL);
}

/* Sets a function pointer, and tells whether there is such a function. */
static bool look_up(const struct device *device, const NAME_options *options, const char *name, void *pointer)
{
    void *const found = options->get_proc_address ? options->get_proc_address(options->user, name)
                        : device->has_egl         ? device->egl.GetProcAddress(name)
                                                  : NULL;
    memcpy(pointer, &found, sizeof found);
    if (found || options->get_proc_address || !device->has_egl) return found != NULL;
    /* Before version 1.5, EGL need find only the functions of extensions. */
    void *const library = load_library(es_libraries);
    return library && find_function(library, name, pointer);
}

static struct egl_binding current_binding(const struct egl *egl)
{
    return (struct egl_binding){egl->QueryAPI(), egl->GetCurrentDisplay(), egl->GetCurrentSurface(EGL_DRAW),
                                egl->GetCurrentSurface(EGL_READ), egl->GetCurrentContext()};
}

static bool enter_private_egl(struct device *device)
{
    const struct egl_binding *own = &device->own;
    device->before = current_binding(&device->egl);
    if (device->egl.BindAPI(own->api) && device->egl.MakeCurrent(own->display, own->draw, own->draw, own->context))
        return true;
    device->egl.BindAPI(device->before.api);
    return false;
}

static void leave_private_egl(struct device *device)
{
    const struct egl_binding *before = &device->before;
    device->egl.MakeCurrent(device->own.display, NULL, NULL, NULL);
    device->egl.BindAPI(before->api);
    if (before->context) device->egl.MakeCurrent(before->display, before->draw, before->read, before->context);
}

/* The display stays initialised, since the whole process shares it. */
static void destroy_private_egl(struct device *device)
{
    if (device->own.draw) device->egl.DestroySurface(device->own.display, device->own.draw);
    if (device->own.context) device->egl.DestroyContext(device->own.display, device->own.context);
    device->own.draw = device->own.context = NULL;
}

/* Leaves the new context current. */
static bool make_context_on(struct device *device, void *display)
{
    const int32_t wanted[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE,
                              GLSL == 330 ? EGL_OPENGL_BIT : GLSL == 300 ? EGL_OPENGL_ES3_BIT : EGL_OPENGL_ES2_BIT, EGL_NONE};
    const int32_t version[] = {EGL_CONTEXT_MAJOR_VERSION, GLSL == 100 ? 2 : 3,
                               GLSL == 330 ? EGL_CONTEXT_MINOR_VERSION : EGL_NONE, 3, EGL_NONE};
    const int32_t size[] = {EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
    const struct egl *egl = &device->egl;
    const unsigned api = egl->QueryAPI();
    void *config = NULL;
    int32_t count = 0;
    if (!display || !egl->Initialize(display, NULL, NULL)) return false;
    if (!egl->ChooseConfig(display, wanted, &config, 1, &count) || !count) return false;
    device->own = (struct egl_binding){.api = GLSL == 330 ? EGL_OPENGL_API : EGL_OPENGL_ES_API, .display = display};
    if (egl->BindAPI(device->own.api)) device->own.context = egl->CreateContext(display, config, NULL, version);
    egl->BindAPI(api);
    device->own.draw = egl->CreatePbufferSurface(display, config, size);
    if (device->own.context && enter_private_egl(device)) return true;
    destroy_private_egl(device);
    return false;
}

/* EGL lists its hardware before its software. A device needs no window system, as the default display may. */
static bool make_private_egl(struct device *device)
{
    static const NAME_options no_hooks;
    unsigned(DRIVER_CALL * list_devices)(int32_t, void **, int32_t *);
    void *(DRIVER_CALL * display_of)(unsigned, void *, const int32_t *) = NULL;
    void *devices[16];
    int32_t count = 0;
    if (look_up(device, &no_hooks, "eglQueryDevicesEXT", &list_devices)
        && look_up(device, &no_hooks, "eglGetPlatformDisplayEXT", &display_of))
        list_devices(16, devices, &count);
    for (int32_t i = 0; i < count; i++)
        if (make_context_on(device, display_of(EGL_PLATFORM_DEVICE_EXT, devices[i], NULL))) return true;
    return device->has_egl && make_context_on(device, device->egl.GetDisplay(NULL));
}

static pipe_status learn_version(NAME_context *context, const NAME_options *options)
{
    struct device *device = context->device;
    const char *text = look_up(device, options, "glGetString", &device->gl.GetString) ? device->gl.GetString(GL_VERSION) : NULL;
    int major = 0, minor = 0, profile = 0;
    if (!text) return fail(context, PIPE_ERROR_NO_DEVICE, "no OpenGL context is current, or get_proc_address finds nothing");
    if (sscanf(text, "OpenGL ES %1d.%1d", &major, &minor) == 2) device->version = 10 * major + minor;
    else if (sscanf(text, "%1d.%1d", &major, &minor) == 2 && 10 * major + minor >= 33) device->version = 99;
    if (device->version < (GLSL == 100 ? 20 : GLSL == 300 ? 30 : 99))
        return fail(context, PIPE_ERROR_NO_DEVICE, "the context is '%s', which cannot run GLSL %d; "
                    "make a newer one, or export with another glsl", text, GLSL);
    if (device->version == 99 && look_up(device, options, "glGetIntegerv", &device->gl.GetIntegerv))
        device->gl.GetIntegerv(GL_CONTEXT_PROFILE_MASK, &profile);
    device->is_legacy = profile & GL_CONTEXT_COMPATIBILITY_PROFILE_BIT;
    device->has_clip_control = device->version == 99 && 10 * major + minor >= 45;
#define FIND_OPENGL(first_version, result, name, parameters) \
    if (supports(device, first_version) && !look_up(device, options, "gl" #name, &device->gl.name)) \
        return fail(context, PIPE_ERROR_NO_DEVICE, "the OpenGL function gl" #name " cannot be found");
    OPENGL_FUNCTIONS(FIND_OPENGL)
    return PIPE_OK;
}

static void learn_limits(struct device *device, const NAME_options *options)
{
    void(DRIVER_CALL * ask_precision)(unsigned, unsigned, int *, int *);
    int limits[4] = {0, 0, 0, options->max_texture_size ? options->max_texture_size : USUAL_LIMIT};
    int range[2], bits = 23;
    device->gl.GetIntegerv(GL_MAX_TEXTURE_SIZE, &limits[0]);
    device->gl.GetIntegerv(GL_MAX_VIEWPORT_DIMS, &limits[1]);
    device->limit = LARGEST_SIDE;
    for (int i = 0; i < 4; i++)
        if (limits[i] < device->limit) device->limit = limits[i];
    if (device->version < 30 && look_up(device, options, "glGetShaderPrecisionFormat", &ask_precision))
        ask_precision(GL_FRAGMENT_SHADER, GL_HIGH_FLOAT, range, &bits);
    device->has_highp = bits >= 23;
}

/* A framebuffer, and one triangle that covers any viewport. */
static pipe_status make_objects(NAME_context *context)
{
    static const float corners[] = {-1, -1, 3, -1, -1, 3};
    struct device *device = context->device;
    set_state_aside(device);
    device->gl.GenFramebuffers(1, &device->framebuffer);
    if (device->version >= 30) device->gl.GenVertexArrays(1, &device->vertex_array);
    device->gl.GenBuffers(1, &device->corners);
    device->gl.BindBuffer(GL_ARRAY_BUFFER, device->corners);
    device->gl.BufferData(GL_ARRAY_BUFFER, sizeof corners, corners, GL_STATIC_DRAW);
    device->is_ready = true;
    put_state_back(device);
    return opengl_status(context, "prepare the context");
}

static pipe_status open_device(NAME_context *context, const NAME_options *options)
{
    struct device *device = context->device = calloc(1, sizeof *device);
    if (!device) return fail(context, PIPE_ERROR_LIMIT, "there is no memory for the context");
    if (options->max_texture_size && options->max_texture_size < 4)
        return fail(context, PIPE_ERROR_INPUT, "max_texture_size must be 0, or 4 or more");
    context->threads = 1;
    device->has_egl = !(options->make_context && options->get_proc_address) && load_egl(&device->egl);
    if (options->make_context) {
        if (!options->make_context(options->user)) return fail(context, PIPE_ERROR_NO_DEVICE, "make_context failed");
    } else if (!look_up(device, options, "glGetString", &device->gl.GetString) || !device->gl.GetString(GL_VERSION)) {
        if (!(device->is_private = make_private_egl(device)))
            return fail(context, PIPE_ERROR_NO_DEVICE, "no OpenGL context is current, and EGL cannot make one for GLSL %d; "
                        "install your GPU's driver or Mesa, or give the hooks in NAME_options", GLSL);
    }
    if (device->has_egl && !device->is_private) device->own.context = device->egl.GetCurrentContext();
    pipe_status status = learn_version(context, options);
    if (status == PIPE_OK) {
        learn_limits(device, options);
        status = make_objects(context);
    }
    if (device->is_private) leave_private_egl(device);
    return status;
}

static bool make_current(struct device *device)
{
    if (device->is_private) return enter_private_egl(device);
    return device->own.context ? device->own.context == device->egl.GetCurrentContext() : !!device->gl.GetString(GL_VERSION);
}

static pipe_status enter_device(NAME_context *context)
{
    struct device *device = context->device;
    const struct opengl *gl = &device->gl;
    if (!make_current(device))
        return fail(context, PIPE_ERROR_DEVICE, device->is_private
                    ? "EGL cannot enter the private context; call NAME_create while yours is current"
                    : "the OpenGL context in which NAME_create was called is not current on this thread");
    set_state_aside(device);
    gl->BindFramebuffer(GL_FRAMEBUFFER, device->framebuffer);
    if (device->version >= 30) gl->BindVertexArray(device->vertex_array);
    gl->BindBuffer(GL_ARRAY_BUFFER, device->corners);
    gl->VertexAttribPointer(0, 2, GL_FLOAT, 0, 0, NULL);
    gl->EnableVertexAttribArray(0);
    memset(device->given, 0, sizeof device->given);
    memset(device->texture, 0, sizeof device->texture);
    device->does_not_fit = false;
    return PIPE_OK;
}

static void leave_device(NAME_context *context)
{
    struct device *device = context->device;
    /* Backwards, since one texture may have been passed twice. */
    for (int i = ARRAYS - 1; i >= 0; i--) {
        if (!device->given[i].name) continue;
        device->gl.BindTexture(GL_TEXTURE_2D, device->given[i].name);
        swap_texture_settings(device, device->given_settings[i], true);
    }
    device->gl.FramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, 0, 0);
    if (*context->variant) delete_textures(device, false);
    for (struct texture *texture = device->textures; texture; texture = texture->next)
        texture->is_taken = texture->was_taken = false;
    put_state_back(device);
    if (device->is_private) leave_private_egl(device);
}

static void close_device(NAME_context *context)
{
    struct device *device = context->device;
    if (!device) return;
    /* In another context, the same names would mean the caller's objects. */
    device->is_ready = device->is_ready && make_current(device);
    delete_textures(device, true);
    if (device->is_ready) {
        for (int i = 0; i < PROGRAMS + 1; i++)
            if (device->program[i].name) device->gl.DeleteProgram(device->program[i].name);
        if (device->vertex_array) device->gl.DeleteVertexArrays(1, &device->vertex_array);
        device->gl.DeleteBuffers(1, &device->corners);
        device->gl.DeleteFramebuffers(1, &device->framebuffer);
        if (device->is_private) leave_private_egl(device);
    }
    if (device->is_private) destroy_private_egl(device);
    free(device);
}

static const struct backend backend = {.open = open_device, .close = close_device, .enter = enter_device,
                                       .leave = leave_device, .check_array = check_device_array, .transfer = transfer};
