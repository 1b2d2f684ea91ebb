/* Compiles, loads and unloads variants' device code.
 *
 * A module is made for each combination of a variant's parameters and each list of a kernel's own
 * macros. Variants with the same code share it. It is compiled at its first use, or earlier by a
 * thread in the background, and only the GPU's thread loads it. Modules whose tasks have all been
 * destroyed are unloaded when another is loaded, since both have to wait for the whole GPU. */
#include "runtime/tuning/tuning.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_THREADS = 32, UNUSED_KEPT = 32 };

struct module {
    struct digest key;
    enum { MODULE_IDLE, MODULE_QUEUED, MODULE_COMPILING, MODULE_LOADED } state;
    int users; /* variants */
    bool is_listed_unused;
    const struct variant *variant; /* whose source is queued or being compiled */
    char *options;                 /* for that */
    const tsr_source *generated;   /* what is compiled in its place, or NULL */
    struct blob image;             /* from when it is compiled until it is loaded */
};

struct variant_modules {
    struct table used;    /* under the lock */
    struct table kernels; /* for the GPU's thread alone, which finds them with no lock */
};

struct modules {
    pthread_mutex_t lock; /* for all of this, and for each module */
    pthread_cond_t queued, compiled;
    struct table by_key;
    VEC(struct digest) queue; /* a module may have left it since */
    size_t taken;             /* of the queue */
    module_list unused;       /* loaded, and at some time without users */
    VEC(pthread_t) threads;
    size_t idle_threads;
    bool is_stopping;
};

/* ---- Compiling ---- */

static struct digest module_key(const struct choice *choice, const tsr_kernel_desc *desc) {
    const struct variant *variant = choice->variant;
    if (desc->source) return desc->source->key;
    struct digest key = variant->image_key;
    if (variant->code->source && variant->parameter_count)
        key = digest_add(variant->code_key, (uint64_t)choice->combination);
    const tsr_define *items = desc->defines.items;
    for (size_t i = 0; i < desc->defines.count; i++)
        key = digest_add(digest_string(key, items[i].name), (uint64_t)items[i].value);
    return key;
}

/* Returns the compiler's options, which the caller frees; or NULL if a macro's name is invalid. */
static char *options_for(const struct choice *choice, const tsr_kernel_desc *desc) {
    const struct variant *variant = choice->variant;
    if (desc->source) return memory_string("");
    const char *own = variant->code->options ? variant->code->options : "";
    size_t macros = (size_t)variant->parameter_count + desc->defines.count + 1;
    char *options = memory_zeroed(strlen(own) + macros * (TSR_MAX_NAME + 32) + 1, 1);
    char *end = stpcpy(options, own);
    if (variant->task->is_checked && !strstr(own, "-DTSR_CHECK")) end = stpcpy(end, " -DTSR_CHECK");
    for (int p = 0; p < variant->parameter_count; p++)
        end += sprintf(end, " -D%s=%d", variant->parameters[p].name, choice_value(choice, p));
    const tsr_define *items = desc->defines.items;
    for (size_t i = 0; i < desc->defines.count; i++) {
        if (!is_macro_name(items[i].name)) {
            free(options);
            return NULL;
        }
        end += sprintf(end, " -D%s=%" PRId64, items[i].name, items[i].value);
    }
    return options;
}

static tsr_status compile(const struct variant *variant, const tsr_source *generated,
                          const char *options, struct blob *image, struct error *error) {
    tsr_runtime *rt = variant->task->handle.rt;
    const tsr_code *code = variant->code;
    struct jit_source source = {.name = variant->task->name,
                                .text = code->source,
                                .includes = code->includes.items,
                                .include_count = code->includes.count,
                                .options = options,
                                .directory = variant->directory,
                                .arch = rt->gpu->info.arch,
                                .device = rt->gpu};
    if (generated) source = source_for(generated, source.arch, rt->gpu);
    bool compiled;
    tsr_status status = jit_build(rt->gpu->backend->compiler, &source, image, &compiled, error);
    if (compiled) counter_add(&rt->counters.compilations, 1);
    return status;
}

/* Called with the lock, which it gives up meanwhile. A mistake in the source is found again, and
 * reported, when its kernel is to run. */
static void compile_queued(struct modules *modules, struct module *module) {
    struct blob image;
    module->state = MODULE_COMPILING;
    pthread_mutex_unlock(&modules->lock);
    compile(module->variant, module->generated, module->options, &image, &(struct error){0});
    pthread_mutex_lock(&modules->lock);
    module->image = image;
    module->state = MODULE_IDLE;
    pthread_cond_broadcast(&modules->compiled);
}

static void *compile_in_background(void *argument) {
    struct modules *modules = argument;
    pthread_mutex_lock(&modules->lock);
    while (!modules->is_stopping) {
        if (modules->taken < modules->queue.count) {
            struct module *module =
                table_find(&modules->by_key, modules->queue.at[modules->taken++]);
            if (module && module->state == MODULE_QUEUED) compile_queued(modules, module);
            continue;
        }
        modules->taken = modules->queue.count = 0;
        modules->idle_threads++;
        pthread_cond_wait(&modules->queued, &modules->lock);
        modules->idle_threads--;
    }
    pthread_mutex_unlock(&modules->lock);
    return NULL;
}

/* Called with the lock. If no thread can be started, the module is compiled when it is needed. */
static void enqueue(tsr_runtime *rt, struct module *module) {
    struct modules *modules = rt->modules;
    module->state = MODULE_QUEUED;
    VEC_PUSH(&modules->queue, module->key);
    pthread_cond_signal(&modules->queued);
    pthread_t thread;
    if (modules->queue.count - modules->taken > modules->idle_threads &&
        (int64_t)modules->threads.count < min64(rt->workers, MOST_THREADS) &&
        !thread_start(&thread, "tsr-compile", compile_in_background, modules))
        VEC_PUSH(&modules->threads, thread);
}

/* Called with the lock. Finds or makes the module, and counts the variant among its users. */
static struct module *use(struct modules *modules, const struct variant *variant,
                          struct digest key) {
    struct module *module = table_find(&variant->modules->used, key);
    if (module) return module;
    if (!(module = table_find(&modules->by_key, key))) {
        table_insert(&modules->by_key, key, module = NEW(struct module));
        module->key = key;
    }
    module->users++;
    table_insert(&variant->modules->used, key, module);
    return module;
}

struct module *module_start(const struct choice *choice, const tsr_kernel_desc *desc) {
    const struct variant *variant = choice->variant;
    tsr_runtime *rt = variant->task->handle.rt;
    if (desc->source && desc->source->cubin_size) return NULL;
    char *options = variant->modules && variant->code->source ? options_for(choice, desc) : NULL;
    if (!options) return NULL;

    pthread_mutex_lock(&rt->modules->lock);
    struct module *module = use(rt->modules, variant, module_key(choice, desc));
    bool is_done = module->state == MODULE_LOADED || module->image.data;
    if (!is_done && module->state == MODULE_IDLE) {
        free(module->options);
        module->options = options;
        module->generated = desc->source;
        module->variant = variant;
        options = NULL;
        enqueue(rt, module);
    }
    pthread_mutex_unlock(&rt->modules->lock);
    free(options);
    return is_done ? NULL : module;
}

/* Called with the lock. A module that is still queued does not wait for its turn. */
static void finish_compiling(struct modules *modules, struct module *module) {
    if (module->state == MODULE_QUEUED) compile_queued(modules, module);
    while (module->state == MODULE_COMPILING)
        pthread_cond_wait(&modules->compiled, &modules->lock);
}

void module_await(tsr_runtime *rt, struct module *module) {
    pthread_mutex_lock(&rt->modules->lock);
    finish_compiling(rt->modules, module);
    pthread_mutex_unlock(&rt->modules->lock);
}

/* ---- Loading and unloading ---- */

static void module_free(void *unused, void *object) {
    (void)unused;
    struct module *module = object;
    free(module->options);
    free(module->image.data);
    free(module);
}

/* Called with the lock. A few are kept, for a program that makes the same tasks again. */
static void unload_unused(tsr_runtime *rt) {
    struct modules *modules = rt->modules;
    if (modules->unused.count <= UNUSED_KEPT) return;
    VEC_EACH(each, &modules->unused) {
        struct module *module = *each;
        module->is_listed_unused = false;
        if (module->users) continue;
        device_unload_module(rt->gpu, module->key);
        module_free(NULL, table_remove(&modules->by_key, module->key));
    }
    modules->unused.count = 0;
}

/* `image` is what has been compiled ahead, if anything has. */
static tsr_status load(const struct choice *choice, const tsr_kernel_desc *desc, struct digest key,
                       struct blob *image, struct error *error) {
    const tsr_code *code = choice->variant->code;
    struct device *gpu = choice->variant->task->handle.rt->gpu;
    if (code->ptx) return device_load_module(gpu, key, jit_unmarked(code->ptx), error);
    if (!code->source) return device_load_module(gpu, key, code->cubin.data, error);
    if (desc->source && desc->source->cubin_size)
        return device_load_module(gpu, key, desc->source->text, error);
    if (image->data) return device_load_module(gpu, key, image->data, error);

    char *options = options_for(choice, desc);
    if (!options) return error_set(error, TSR_ERROR_ARGUMENT, "one of its .defines has a bad name");
    tsr_status status = compile(choice->variant, desc->source, options, image, error);
    if (status && *options) error_prefix(error, "with%s%s, ", *options == ' ' ? "" : " ", options);
    free(options);
    return status ?: device_load_module(gpu, key, image->data, error);
}

static tsr_status load_if_missing(const struct choice *choice, const tsr_kernel_desc *desc,
                                  struct digest key, struct error *error) {
    tsr_runtime *rt = choice->variant->task->handle.rt;
    struct modules *modules = rt->modules;
    pthread_mutex_lock(&modules->lock);
    struct module *module = use(modules, choice->variant, key);
    finish_compiling(modules, module);
    tsr_status status = TSR_OK;
    if (module->state != MODULE_LOADED) {
        struct blob image = module->image;
        module->image = (struct blob){0};
        module->state = MODULE_COMPILING;
        module->variant = choice->variant;
        pthread_mutex_unlock(&modules->lock);
        graph_drain_gpu(rt->graph);
        status = load(choice, desc, key, &image, error);
        free(image.data);
        pthread_mutex_lock(&modules->lock);
        module->state = status ? MODULE_IDLE : MODULE_LOADED;
        pthread_cond_broadcast(&modules->compiled);
        unload_unused(rt);
    }
    pthread_mutex_unlock(&modules->lock);
    return status;
}

struct device_kernel *module_kernel(const struct choice *choice, const tsr_kernel_desc *desc,
                                    const char *entry, struct error *error) {
    tsr_runtime *rt = choice->variant->task->handle.rt;
    struct table *kernels = &choice->variant->modules->kernels;
    struct digest key = module_key(choice, desc);
    struct digest name = digest_string(key, entry);
    struct device_kernel *kernel = table_find(kernels, name);
    if (kernel) return kernel;

    if (device_is_capturing(rt->gpu)) {
        error_format(error, TSR_ERROR_GPU, "a graph cannot load code");
        return NULL;
    }
    if (load_if_missing(choice, desc, key, error)) return NULL;
    if (!(kernel = device_find_kernel(rt->gpu, key, entry))) {
        graph_drain_gpu(rt->graph);
        kernel = device_load_kernel(rt->gpu, key, entry, error);
    }
    if (kernel) table_insert(kernels, name, kernel);
    return kernel;
}

/* ---- Variants, and the runtime ---- */

void modules_add_variant(struct variant *variant) {
    tsr_runtime *rt = variant->task->handle.rt;
    variant->modules = NEW(struct variant_modules);
    if (rt->modules) return;
    rt->modules = NEW(struct modules);
    *rt->modules = (struct modules){.lock = PTHREAD_MUTEX_INITIALIZER,
                                    .queued = PTHREAD_COND_INITIALIZER,
                                    .compiled = PTHREAD_COND_INITIALIZER};
}

static void cancel(const struct variant *variant, struct module *module) {
    if (module->variant == variant && module->state == MODULE_QUEUED) module->state = MODULE_IDLE;
}

static void stop_using(void *context, void *object) {
    const struct variant *variant = context;
    struct modules *modules = variant->task->handle.rt->modules;
    struct module *module = object;
    while (module->variant == variant && module->state == MODULE_COMPILING)
        pthread_cond_wait(&modules->compiled, &modules->lock);
    if (--module->users || module->is_listed_unused) return;
    module->is_listed_unused = module->state == MODULE_LOADED;
    if (module->is_listed_unused)
        VEC_PUSH(&modules->unused, module);
    else
        module_free(NULL, table_remove(&modules->by_key, module->key));
}

void modules_drop_variant(struct variant *variant) {
    struct modules *modules = variant->task->handle.rt->modules;
    struct table *used = &variant->modules->used;
    pthread_mutex_lock(&modules->lock);
    for (size_t i = 0; i < used->capacity; i++)
        if (used->slots[i].value) cancel(variant, used->slots[i].value);
    table_clear(used, stop_using, variant);
    pthread_mutex_unlock(&modules->lock);
    table_clear(&variant->modules->kernels, NULL, NULL);
    free(variant->modules);
}

void modules_stop(tsr_runtime *rt) {
    struct modules *modules = rt->modules;
    if (!modules) return;
    pthread_mutex_lock(&modules->lock);
    modules->is_stopping = true;
    pthread_cond_broadcast(&modules->queued);
    pthread_mutex_unlock(&modules->lock);
    VEC_EACH(thread, &modules->threads)
        pthread_join(*thread, NULL);
    VEC_FREE(&modules->threads);
}

/* Closing the device unloads what is left. */
void modules_close(tsr_runtime *rt) {
    struct modules *modules = rt->modules;
    if (!modules) return;
    table_clear(&modules->by_key, module_free, NULL);
    VEC_FREE(&modules->queue);
    VEC_FREE(&modules->unused);
    free(modules);
}
