/* The public calls on sources that a program generates. They need no runtime. */
#include "device/device.h"

#include <stdio.h>

tsr_source *tsr_source_create_for(tsr_processor processor, const char *text) {
    if (!text || processor < TSR_PROCESSOR_CUDA || processor > TSR_PROCESSOR_OPENCL) return NULL;
    tsr_source source = {disk_digest_string(digest_string(DIGEST_EMPTY, "generated"), text),
                         processor, memory_string(text), 0};
    return memory_clone(&source, sizeof source);
}

tsr_source *tsr_source_create(const char *text) {
    return tsr_source_create_for(TSR_PROCESSOR_CUDA, text);
}

tsr_source *tsr_source_from_cubin(const void *cubin, size_t size) {
    if (!cubin) return NULL;
    tsr_source source = {digest_bytes(DIGEST_EMPTY, cubin, size), TSR_PROCESSOR_CUDA,
                         memory_clone(size ? cubin : "", size ?: 1), size ?: 1};
    return memory_clone(&source, sizeof source);
}

void tsr_source_destroy(tsr_source *source) {
    if (source) free(source->text);
    free(source);
}

static tsr_status build(const tsr_source *source, int arch, struct blob *image,
                        struct error *error) {
    const struct backend *backend = source ? backend_of(source->processor) : NULL;
    if (!backend) return error_set(error, TSR_ERROR_ARGUMENT, "the source is NULL");
    if (source->cubin_size) {
        *image = (struct blob){memory_clone(source->text, source->cubin_size), source->cubin_size};
        return TSR_OK;
    }
    struct device *device = NULL;
    if (backend->compiler->needs_device && !(device = backend->open(0, error)))
        return error->status;
    struct jit_source job = source_for(source, device ? device->info.arch : arch, device);
    tsr_status status = jit_build(backend->compiler, &job, image, &(bool){false}, error);
    device_close(device);
    return status;
}

tsr_status tsr_source_compile(const tsr_source *source, int arch, char *message, size_t size) {
    struct blob image = {0};
    struct error error;
    tsr_status status = build(source, arch, &image, &error);
    if (status && message) snprintf(message, size, "%s", error.text);
    free(image.data);
    return status;
}

void *tsr_source_binary(const tsr_source *source, int arch, size_t *binary_size, char *message,
                        size_t size) {
    struct blob image = {0};
    struct error error;
    if (build(source, arch, &image, &error) && message) snprintf(message, size, "%s", error.text);
    if (binary_size) *binary_size = image.size;
    return image.data;
}
