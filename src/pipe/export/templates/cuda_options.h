void *stream;        /* your own cudaStream_t or CUstream, which must outlive the context; NULL for the default */
int device;          /* the number of the GPU that the stream and the memory belong to */
const char *library; /* the path of the CUDA driver's library; NULL for the system's */
