/* Linked with --wrap=main, this runs a program on a thread with the system's default stack. */

#include <pthread.h>
#include <stdlib.h>

int __real_main(void);

static void *run(void *unused)
{
    (void)unused;
    exit(__real_main());
}

int __wrap_main(void)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL);
}
