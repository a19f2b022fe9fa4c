int max_texture_size; /* tile above this, if it is under the device's own limit; 0 for no limit of yours */

/* Without hooks, the context that is current is used, or else a private one is made through EGL.
 * A context of yours must be current at each call, and at NAME_destroy. Its state is put back after each. */
bool (*make_context)(void *user);                        /* makes a context of yours current */
void *(*get_proc_address)(void *user, const char *name); /* finds an OpenGL function, or gives NULL */
void *user;
