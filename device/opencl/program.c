/* Compiling, loading and launching kernels. tsr_code.h says how parameters take arguments.
 *
 * Only a program that is built from source can say what its kernels' parameters are. So an image
 * keeps that beside the driver's binary. It has the binary's size in 64 bits, a string, and the
 * binary. The string has "\nNAME KINDS" for each kernel, with a letter for each parameter. */
#include "device/opencl/private.h"

#include <stdio.h>

enum parameter_kind {
    BUFFER = 'b', /* one of the next two must follow */
    OFFSET = 'o', /* a long, which by itself is a value */
    VIEW = 'w',
    CONSTANT = 'c',
    LOCAL = 'l',
    FAILURE = 'f',
    VALUE = 'v',
};

enum { RESIDENT_GROUPS = 8 }; /* of a persistent kernel, for each compute unit */

/* ---- Compiling ---- */

static const tsr_include standard_headers[] = {
    {"stdbool.h", ""},
    {"stddef.h", "#ifndef NULL\n#define NULL 0\n#endif\n"},
    {"stdint.h", "#pragma once\n"
                 "typedef char int8_t; typedef uchar uint8_t;\n"
                 "typedef short int16_t; typedef ushort uint16_t;\n"
                 "typedef int int32_t; typedef uint uint32_t;\n"
                 "typedef long int64_t; typedef ulong uint64_t;\n"},
    {NULL, NULL},
};

/* The files that are being expanded, innermost first. */
struct inclusion {
    const tsr_include *file;
    const struct inclusion *outer;
};

/* The header that a line includes, if it is one of the list. */
static const tsr_include *included_by(const char *line, const include_list *headers) {
    char name[TSR_MAX_NAME + 1];
    char *copy = strndup(line, strcspn(line, "\n"));
    bool includes = copy && sscanf(copy, " # include %*1[<\"]%255[^>\"]", name) == 1;
    free(copy);
    VEC_EACH(header, headers)
        if (includes && !strcmp(header->name, name)) return header;
    return NULL;
}

/* clBuildProgram takes no headers, and drivers differ in what a program that was compiled and
 * linked apart can say of its parameters. So the headers are put into the text. */
static void expand(FILE *out, const struct inclusion *inclusion, const include_list *headers) {
    const tsr_include *file = inclusion->file;
    int number = 1;
    bool is_guarded = false;
    fprintf(out, "#line 1 \"%s\"\n", file->name);
    for (const char *line = file->text; *line; number++) {
        int length = (int)strcspn(line, "\n");
        const tsr_include *header = included_by(line, headers);
        const struct inclusion *open = inclusion;
        while (open && open->file != header)
            open = open->outer;
        bool guards = inclusion->outer && !is_guarded &&
                      !strncmp(line, "#pragma once", strlen("#pragma once"));
        if (guards) {
            is_guarded = true;
            fprintf(out, "#ifndef TSR_ONCE_%td\n#define TSR_ONCE_%td\n", file - headers->at,
                    file - headers->at);
        } else if (!header) {
            fprintf(out, "%.*s\n", length, line);
        } else if (!open) {
            expand(out, &(struct inclusion){header, inclusion}, headers);
        }
        if (header || guards) fprintf(out, "#line %d \"%s\"\n", number + 1, file->name);
        line += length + (line[length] == '\n');
    }
    if (is_guarded) fputs("#endif\n", out);
}

static char *whole_text(const struct jit_source *source) {
    char *text = NULL, *name = memory_string(source->name);
    for (char *at = name; (at = strpbrk(at, "\"\\\n"));)
        *at = '_';
    include_list headers = jit_headers(source, standard_headers);
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        expand(out, &(struct inclusion){&(tsr_include){name, jit_unmarked(source->text)}, NULL},
               &headers);
        fclose(out);
    }
    VEC_FREE(&headers);
    free(name);
    return text;
}

static char *whole_options(const struct opencl *opencl, const struct jit_source *source) {
    uint64_t floats = opencl->float_features;
    char *text = memory_format(
        "-cl-kernel-arg-info%s%s%s",
        source->options && strstr(source->options, "-cl-std") ? "" : " -cl-std=CL1.2",
        floats & OPENCL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? " -cl-fp32-correctly-rounded-divide-sqrt"
                                                         : "",
        floats & OPENCL_FP_DENORM ? "" : " -DTSR_SOFTWARE_F32_");
    option_list options = {0};
    jit_add_options(&options, source);
    VEC_EACH(option, &options) {
        char *longer = memory_format("%s %s", text, *option);
        free(text);
        free(*option);
        text = longer;
    }
    free((void *)options.at);
    return text;
}

static int kind_of(struct _cl_kernel *kernel, unsigned index, char *kind) {
    unsigned space = 0;
    char type[32] = "", name[32] = ""; /* a longer one is left empty, and is none of ours */
    int result = ocl.clGetKernelArgInfo(kernel, index, OPENCL_KERNEL_ARG_ADDRESS_QUALIFIER,
                                        sizeof space, &space, NULL);
    ocl.clGetKernelArgInfo(kernel, index, OPENCL_KERNEL_ARG_TYPE_NAME, sizeof type - 1, type, NULL);
    ocl.clGetKernelArgInfo(kernel, index, OPENCL_KERNEL_ARG_NAME, sizeof name - 1, name, NULL);
    *kind = space == OPENCL_KERNEL_ARG_ADDRESS_GLOBAL
                ? strcmp(name, "tsr_failure") ? BUFFER : FAILURE
            : space == OPENCL_KERNEL_ARG_ADDRESS_CONSTANT     ? CONSTANT
            : space == OPENCL_KERNEL_ARG_ADDRESS_LOCAL        ? LOCAL
            : strstr(type, "tsr_view_words_")                 ? VIEW
            : strstr(type, "long") || strstr(type, "int64_t") ? OFFSET
                                                              : VALUE;
    return result;
}

static int describe_kernel(FILE *out, struct _cl_kernel *kernel) {
    char name[ERROR_TEXT];
    unsigned count = 0;
    int result =
        ocl.clGetKernelInfo(kernel, OPENCL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL)
            ?: ocl.clGetKernelInfo(kernel, OPENCL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    if (!result) fprintf(out, "\n%s ", name);
    char kind;
    for (unsigned p = 0; !result && p < count; p++)
        if (!(result = kind_of(kernel, p, &kind))) fputc(kind, out);
    return result;
}

static int write_image(FILE *out, struct _cl_program *program) {
    uint64_t size = 0;
    unsigned count = 0;
    int result =
        ocl.clGetProgramInfo(program, OPENCL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL)
            ?: ocl.clCreateKernelsInProgram(program, 0, NULL, &count);
    fwrite(&size, sizeof size, 1, out);
    struct _cl_kernel **kernels = NEW_ARRAY(struct _cl_kernel *, count);
    if (!result && count) result = ocl.clCreateKernelsInProgram(program, count, kernels, NULL);
    for (unsigned k = 0; k < count && kernels[k]; k++) {
        if (!result) result = describe_kernel(out, kernels[k]);
        ocl.clReleaseKernel(kernels[k]);
    }
    free((void *)kernels);
    fputc('\0', out);
    char *binary = memory_zeroed(size, 1);
    if (!result)
        result = ocl.clGetProgramInfo(program, OPENCL_PROGRAM_BINARIES, sizeof binary,
                                      (void *)&binary, NULL);
    fwrite(binary, 1, size, out);
    free(binary);
    return result;
}

static int make_image(struct _cl_program *program, struct blob *image) {
    FILE *out = open_memstream((char **)&image->data, &image->size);
    if (!out) return OPENCL_OUT_OF_HOST_MEMORY;
    int result = write_image(out, program);
    if (fclose(out) && !result) result = OPENCL_OUT_OF_HOST_MEMORY;
    if (!result) return 0;
    free(image->data);
    *image = (struct blob){0};
    return result;
}

static char *log_of(const struct opencl *opencl, struct _cl_program *program) {
    size_t size = 0;
    if (program)
        ocl.clGetProgramBuildInfo(program, opencl->id, OPENCL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = memory_zeroed(size + 1, 1);
    if (size)
        ocl.clGetProgramBuildInfo(program, opencl->id, OPENCL_PROGRAM_BUILD_LOG, size, log, NULL);
    return log;
}

static tsr_status compile(const struct jit_source *source, struct blob *image, char **log,
                          struct error *error) {
    const struct opencl *opencl = opencl_of(source->device);
    *image = (struct blob){0};
    char *text = whole_text(source), *options = whole_options(opencl, source);
    int result = OPENCL_OUT_OF_HOST_MEMORY;
    hold_standard_descriptors();
    struct _cl_program *program =
        text
            ? ocl.clCreateProgramWithSource(opencl->context, 1, (const char **)&text, NULL, &result)
            : NULL;
    if (!result) result = ocl.clBuildProgram(program, 1, &opencl->id, options, NULL, NULL);
    char *said = log_of(opencl, program);
    if (!result) result = make_image(program, image);
    if (program) ocl.clReleaseProgram(program);

    tsr_status status = opencl_check(result, "compile it", error);
    if (result == OPENCL_BUILD_PROGRAM_FAILURE || result == OPENCL_INVALID_BUILD_OPTIONS)
        status = error_set(error, TSR_ERROR_ARGUMENT, "it does not compile for %s:\n%s",
                           opencl->base.info.name, jit_log_excerpt(said));
    if (log) *log = memory_string(said);
    free(said);
    free(text);
    free(options);
    return status;
}

static struct digest identity(const struct jit_source *source) {
    const struct device_info *info = &source->device->info;
    struct digest key =
        disk_digest_string(disk_digest_string(DIGEST_EMPTY, "OpenCL image"), info->name);
    return jit_digest_headers(digest_add(key, (uint64_t)info->driver_version), standard_headers);
}

const struct compiler_ops opencl_compiler = {
    .needs_device = true, .load = opencl_load, .identity = identity, .compile = compile};

/* ---- Loading ---- */

struct device_module {
    struct _cl_program *program;
    char *kernels; /* the image's string */
};

struct device_kernel {
    struct _cl_kernel *handle;
    char *name, *kinds;
    size_t most_threads, most_shared; /* for a block; the shared memory is the dynamic part */
    bool may_fail;
};

static void unload_module(struct device *device, struct device_module *module) {
    (void)device;
    if (module->program) ocl.clReleaseProgram(module->program);
    free(module->kernels);
    free(module);
}

static struct device_module *load_module(struct device *device, const void *image,
                                         struct error *error) {
    const struct opencl *opencl = opencl_of(device);
    const char *kernels = (const char *)image + sizeof(uint64_t);
    const unsigned char *binary = (const unsigned char *)kernels + strlen(kernels) + 1;
    struct device_module *module = NEW(struct device_module);
    module->kernels = memory_string(kernels);
    int result;
    module->program = ocl.clCreateProgramWithBinary(opencl->context, 1, &opencl->id, image, &binary,
                                                    NULL, &result);
    if (!result) result = ocl.clBuildProgram(module->program, 1, &opencl->id, "", NULL, NULL);
    if (!opencl_check(result, "load it", error)) return module;
    unload_module(device, module);
    return NULL;
}

static void unload_kernel(struct device_kernel *kernel) {
    if (kernel->handle) ocl.clReleaseKernel(kernel->handle);
    free(kernel->name);
    free(kernel->kinds);
    free(kernel);
}

static tsr_status inspect(const struct opencl *opencl, struct device_kernel *kernel,
                          struct _cl_program *program, struct error *error) {
    for (const char *kind = kernel->kinds; *kind; kind++)
        if (*kind == BUFFER && kind[1] != OFFSET && kind[1] != VIEW)
            return error_set(
                error, TSR_ERROR_ARGUMENT,
                "parameter %td of kernel \"%s\" is a __global pointer, so the next must "
                "be a long for its offset in bytes",
                kind - kernel->kinds, kernel->name);
    int result;
    uint64_t fixed = 0;
    kernel->handle = ocl.clCreateKernel(program, kernel->name, &result);
    if (!result)
        result =
            ocl.clGetKernelWorkGroupInfo(kernel->handle, opencl->id, OPENCL_KERNEL_WORK_GROUP_SIZE,
                                         sizeof kernel->most_threads, &kernel->most_threads, NULL)
                ?: ocl.clGetKernelWorkGroupInfo(kernel->handle, opencl->id,
                                                OPENCL_KERNEL_LOCAL_MEM_SIZE, sizeof fixed, &fixed,
                                                NULL);
    if (fixed > (uint64_t)opencl->base.info.limits.shared) kernel->most_threads = 0;
    kernel->most_shared = (size_t)max64(opencl->base.info.limits.shared - (int64_t)fixed, 0);
    kernel->may_fail = strchr(kernel->kinds, FAILURE) != NULL;
    return opencl_check(result, "load it", error);
}

static struct device_kernel *load_kernel(struct device *device, struct device_module *module,
                                         const char *name, struct error *error) {
    char *start = memory_format("\n%s ", name);
    const char *kinds = strstr(module->kernels, start);
    free(start);
    if (!kinds) {
        error_format(error, TSR_ERROR_ARGUMENT, "it has no kernel \"%.255s\": name one in .entry",
                     name);
        return NULL;
    }
    kinds += strlen(name) + 2;
    struct device_kernel *kernel = NEW(struct device_kernel);
    kernel->name = memory_string(name);
    kernel->kinds = memory_format("%.*s", (int)strcspn(kinds, "\n"), kinds);
    if (!inspect(opencl_of(device), kernel, module->program, error)) return kernel;
    unload_kernel(kernel);
    return NULL;
}

/* ---- Launching ---- */

/* Setting a kernel's parameters from a launch's arguments. */
struct binding {
    struct queue *queue;
    struct _cl_kernel *kernel;
    unsigned parameter;
    size_t argument;
    VEC(struct _cl_mem *) temporaries;
    struct error *error;
};

static tsr_status bind(struct binding *binding, const void *value, size_t size) {
    int result = ocl.clSetKernelArg(binding->kernel, binding->parameter++, size, value);
    if (result != OPENCL_INVALID_ARG_SIZE)
        return opencl_check(result, "set its arguments", binding->error);
    return error_set(binding->error, TSR_ERROR_ARGUMENT, "its argument %zu does not have %zu bytes",
                     binding->argument, size);
}

/* An address, or a view, which starts with one. */
static tsr_status bind_buffer(struct binding *binding, const tsr_value *value, size_t size) {
    if (value->size != size)
        return error_set(binding->error, TSR_ERROR_ARGUMENT,
                         "its argument %zu has %zu bytes, and is given %zu", binding->argument,
                         size, value->size);
    union {
        void *address;
        size_t offset;
        tsr_view view;
    } copy;
    memcpy(&copy, value->data, size);
    const void *address = copy.address;
    struct _cl_mem *buffer = opencl_buffer(binding->queue->device, address, &copy.offset);
    if (address && !buffer)
        return error_set(binding->error, TSR_ERROR_ARGUMENT,
                         "its argument %zu is not in the device's memory", binding->argument);
    return bind(binding, (void *)&buffer, sizeof buffer) ?: bind(binding, &copy, size);
}

static tsr_status copy_to_buffer(const struct binding *binding, uint64_t access, const void *data,
                                 size_t size, struct _cl_mem **buffer) {
    int result;
    *buffer = ocl.clCreateBuffer(opencl_of(binding->queue->device)->context,
                                 access | OPENCL_MEM_COPY_HOST_PTR, size, (void *)data, &result);
    return opencl_check(result, "set its arguments", binding->error);
}

static tsr_status bind_constant(struct binding *binding, const tsr_value *value) {
    struct _cl_mem *buffer;
    if (copy_to_buffer(binding, OPENCL_MEM_READ_ONLY, value->data, value->size, &buffer))
        return binding->error->status;
    VEC_PUSH(&binding->temporaries, buffer);
    return bind(binding, (void *)&buffer, sizeof buffer);
}

static tsr_status bind_failure(struct binding *binding) {
    struct _cl_mem **buffer = &((struct opencl_queue *)binding->queue->native)->failure_buffer;
    if (!*buffer && copy_to_buffer(binding, OPENCL_MEM_READ_WRITE, (char[FAILURE_BYTES]){0},
                                   FAILURE_BYTES, buffer))
        return binding->error->status;
    return bind(binding, (void *)buffer, sizeof *buffer);
}

static tsr_status bind_next(struct binding *binding, const struct kernel_launch *launch) {
    const char *kind = launch->kernel->kinds + binding->parameter;
    if (*kind == LOCAL) return bind(binding, NULL, launch->shared ?: 1);
    if (*kind == FAILURE) return bind_failure(binding);
    const tsr_value *value = launch->args + binding->argument;
    if (binding->argument == launch->arg_count || !value->data || !value->size)
        return error_set(binding->error, TSR_ERROR_ARGUMENT,
                         "it takes more than the %zu argument%s that it is given",
                         binding->argument, plural(binding->argument));
    tsr_status status =
        *kind == BUFFER
            ? bind_buffer(binding, value, kind[1] == VIEW ? sizeof(tsr_view) : sizeof(void *))
        : *kind == CONSTANT ? bind_constant(binding, value)
                            : bind(binding, value->data, value->size);
    binding->argument++;
    return status;
}

static tsr_status enqueue(struct queue *queue, const struct kernel_launch *launch,
                          struct error *error) {
    struct opencl_queue *own = queue->native;
    size_t items[3], group[3];
    for (int d = 0; d < 3; d++) {
        int64_t groups = launch->grid[d];
        if (!d && launch->persistent)
            groups = min64(groups, RESIDENT_GROUPS * queue->device->info.limits.multiprocessors);
        items[d] = (size_t)groups * (group[d] = launch->block[d]);
    }
    int result = ocl.clEnqueueNDRangeKernel(own->handle, launch->kernel->handle, 3, NULL, items,
                                            group, 0, NULL, NULL);
    if (result == OPENCL_INVALID_WORK_ITEM_SIZE)
        return error_set(error, TSR_ERROR_MEMORY, "its block is too long along one axis");
    if (!result && launch->kernel->may_fail)
        result = ocl.clEnqueueReadBuffer(own->handle, own->failure_buffer, false, 0, FAILURE_BYTES,
                                         (void *)&own->failure, 0, NULL, NULL);
    return opencl_check(result, "launch it", error);
}

static tsr_status launch_kernel(struct queue *queue, const struct kernel_launch *launch,
                                struct error *error) {
    const struct device_kernel *kernel = launch->kernel;
    if (!queue->native) return error_set(error, TSR_ERROR_GPU, "there is no queue");
    struct binding binding = {queue, kernel->handle, .error = error};
    tsr_status status = launch_check_block(launch, (int64_t)kernel->most_threads,
                                           (int64_t)kernel->most_shared, error);
    if (!status && launch_volume(launch->cluster) > 1)
        status = error_set(error, TSR_ERROR_MEMORY, "OpenCL has no clusters");
    while (!status && kernel->kinds[binding.parameter])
        status = bind_next(&binding, launch);
    if (!status) status = enqueue(queue, launch, error);
    VEC_EACH(buffer, &binding.temporaries)
        ocl.clReleaseMemObject(*buffer);
    free((void *)binding.temporaries.at);
    return status ? error_prefix(error, "kernel \"%s\" cannot run: ", kernel->name) : TSR_OK;
}

const struct kernel_ops opencl_kernels = {
    .load_module = load_module,
    .load_kernel = load_kernel,
    .unload_module = unload_module,
    .unload_kernel = unload_kernel,
    .launch = launch_kernel,
    .operator_source = portable_operator_source,
    .load_operator = portable_load_operator,
};
