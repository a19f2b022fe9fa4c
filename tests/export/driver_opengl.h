/* For driver.c: an application's own context, in an awkward state, with hooks that watch what the export does.
 * OWN_CONTEXT is 2 or 3 for that version of OpenGL ES, or 0 for desktop OpenGL.
 */

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl3.h>

static struct { int largest, draws, links, objects; } seen;

static void watch_texture(GLenum target, GLint level, GLint internal, GLsizei width, GLsizei height, GLint border,
                          GLenum format, GLenum type, const void *data)
{
    seen.largest = width > seen.largest ? width : seen.largest;
    seen.largest = height > seen.largest ? height : seen.largest;
    glTexImage2D(target, level, internal, width, height, border, format, type, data);
}

/* As a device that reads back only what OpenGL ES promises. */
static void plain_integers(GLenum name, GLint *values)
{
    if (name == GL_IMPLEMENTATION_COLOR_READ_FORMAT && getenv("PLAIN_READS")) *values = GL_ALPHA;
    else glGetIntegerv(name, values);
}

static void watch_draw(GLenum mode, GLint first, GLsizei count) { seen.draws++, glDrawArrays(mode, first, count); }
static GLuint watch_program(void) { return seen.links++, seen.objects++, glCreateProgram(); }
static void watch_deleted_program(GLuint name) { seen.objects--, glDeleteProgram(name); }

#define KINDS(F) F(Textures) F(Framebuffers) F(Buffers) F(VertexArrays)
#define WATCHERS(kind) \
    static void make_##kind(GLsizei count, GLuint *names) { seen.objects += count, glGen##kind(count, names); } \
    static void delete_##kind(GLsizei count, const GLuint *names) { seen.objects -= count, glDelete##kind(count, names); }
KINDS(WATCHERS)

static void *find_watched(void *user, const char *name)
{
#define WATCH(wanted, watcher) if (!strcmp(name, wanted)) found = (void (*)(void))watcher;
#define WATCH_KIND(kind) WATCH("glGen" #kind, make_##kind) WATCH("glDelete" #kind, delete_##kind)
    void (*found)(void) = eglGetProcAddress(name);
    void *address;
    CHECK(user == &seen);
    WATCH("glTexImage2D", watch_texture) WATCH("glDrawArrays", watch_draw)
    WATCH("glCreateProgram", watch_program) WATCH("glDeleteProgram", watch_deleted_program)
    WATCH("glGetIntegerv", plain_integers) KINDS(WATCH_KIND)
    memcpy(&address, &found, sizeof address);
    return address;
}

static bool make_own_context(void *user)
{
    const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, OWN_CONTEXT, EGL_NONE};
    const EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
    CHECK(user == &seen && eglInitialize(display, NULL, NULL));
    CHECK(eglBindAPI(OWN_CONTEXT ? EGL_OPENGL_ES_API : EGL_OPENGL_API));
    return eglMakeCurrent(display, NULL, NULL, eglCreateContext(display, NULL, NULL, version + 2 * !OWN_CONTEXT));
}

static void end_own_context(void)
{
    const EGLDisplay display = eglGetCurrentDisplay();
    const EGLContext context = eglGetCurrentContext();
    CHECK(context && seen.objects == 0);
    eglMakeCurrent(display, NULL, NULL, NULL);
    eglDestroyContext(display, context);
}

/* What a desktop's compatibility profile adds. The headers of OpenGL ES have no names for it. */
enum { ALPHA_TEST = 0x0BC0, RED_SCALE = 0x0D14, CLAMP_FRAGMENT = 0x891B, CLAMP_READ = 0x891C, CLIP_ORIGIN = 0x935C };

static void set_awkward_desktop_state(bool is_on)
{
    enum { FIXED_ONLY = 0x891D, LOWER_LEFT = 0x8CA1, UPPER_LEFT = 0x8CA2, ZERO_TO_ONE = 0x935F };
    typedef void (*takes_float)(GLenum, float), (*takes_name)(GLenum, GLenum);
    (is_on ? glEnable : glDisable)(ALPHA_TEST);
    ((takes_float)eglGetProcAddress("glAlphaFunc"))(GL_NEVER, 0);
    ((takes_float)eglGetProcAddress("glPixelTransferf"))(RED_SCALE, is_on ? 2 : 1);
    ((takes_name)eglGetProcAddress("glClampColor"))(CLAMP_FRAGMENT, is_on ? GL_TRUE : FIXED_ONLY);
    ((takes_name)eglGetProcAddress("glClampColor"))(CLAMP_READ, is_on ? GL_TRUE : FIXED_ONLY);
    ((takes_name)eglGetProcAddress("glClipControl"))(is_on ? UPPER_LEFT : LOWER_LEFT, ZERO_TO_ONE);
}

/* Each of these would spoil a pass, or be lost to one. */
static void set_awkward_state(bool is_on)
{
    const GLenum switches[] = {GL_BLEND, GL_SCISSOR_TEST, GL_CULL_FACE};
    for (int i = 0; i < 3; i++) (is_on ? glEnable : glDisable)(switches[i]);
    glBlendFunc(GL_ZERO, GL_ONE);
    glScissor(0, 0, 1, 1);
    glCullFace(GL_FRONT_AND_BACK);
    glColorMask(!is_on, 1, !is_on, 1);
    glViewport(1, 2, 3, 4);
    glActiveTexture(GL_TEXTURE5);
    glPixelStorei(GL_PACK_ALIGNMENT, is_on ? 8 : 1);
    glPixelStorei(GL_UNPACK_ALIGNMENT, is_on ? 8 : 1);
    if (OWN_CONTEXT == 2) return;
    glPixelStorei(GL_PACK_SKIP_ROWS, is_on);
    glPixelStorei(GL_UNPACK_ROW_LENGTH, 1000 * is_on);
    (is_on ? glEnable : glDisable)(GL_RASTERIZER_DISCARD);
    if (OWN_CONTEXT == 0) set_awkward_desktop_state(is_on);
}

struct state { GLint value[21][4]; };

static struct state current_state(void)
{
    const GLenum names[] = {
        GL_BLEND, GL_SCISSOR_TEST, GL_CULL_FACE, GL_DITHER, GL_COLOR_WRITEMASK, GL_VIEWPORT, GL_ACTIVE_TEXTURE,
        GL_TEXTURE_BINDING_2D, GL_PACK_ALIGNMENT, GL_UNPACK_ALIGNMENT, GL_FRAMEBUFFER_BINDING, GL_CURRENT_PROGRAM,
        GL_ARRAY_BUFFER_BINDING, GL_UNPACK_ROW_LENGTH, GL_VERTEX_ARRAY_BINDING,
        ALPHA_TEST, RED_SCALE, CLAMP_FRAGMENT, CLAMP_READ, CLIP_ORIGIN};
    struct state state = {{{0}}};
    for (int i = 0; i < (OWN_CONTEXT == 2 ? 13 : OWN_CONTEXT == 3 ? 15 : 20); i++) glGetIntegerv(names[i], state.value[i]);
    glGetVertexAttribiv(0, GL_VERTEX_ATTRIB_ARRAY_ENABLED, state.value[20]);
    CHECK(glGetError() == GL_NO_ERROR);
    return state;
}

/* `form` is its width, height, internal format, format and type. Its filter needs mipmaps, which it lacks. */
static GLuint make_texture(const int64_t *form, const void *data)
{
    GLuint name;
    set_awkward_state(false);
    glGenTextures(1, &name);
    glBindTexture(GL_TEXTURE_2D, name);
    glTexImage2D(GL_TEXTURE_2D, 0, form[2], form[0], form[1], 0, form[3], form[4], data);
    if (OWN_CONTEXT != 2) glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_SWIZZLE_R, GL_BLUE);
    return name;
}

/* If the device cannot read it in its own form, the data stay as they are. */
static void end_texture(GLuint name, const int64_t *form, void *data)
{
    GLuint framebuffer;
    GLint filter;
    set_awkward_state(false);
    glBindTexture(GL_TEXTURE_2D, name);
    glGetTexParameteriv(GL_TEXTURE_2D, GL_TEXTURE_MIN_FILTER, &filter);
    CHECK(filter == GL_NEAREST_MIPMAP_LINEAR);
    glGenFramebuffers(1, &framebuffer);
    glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
    glFramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, name, 0);
    glReadPixels(0, 0, form[0], form[1], form[3], form[4], data);
    glGetError();
    glDeleteFramebuffers(1, &framebuffer);
    glDeleteTextures(1, &name);
}
