void *queue;         /* your own in-order cl_command_queue, which a cl_mem needs; it is retained */
const char *device;  /* without a queue, part of a device's or a platform's name; NULL for the best */
const char *library; /* the path of the OpenCL library; NULL for the system's */
