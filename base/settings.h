/* Every TSR_* variable. One table drives parsing and help. */
#pragma once

#include "base/error.h"

enum gpu_mode { GPU_AUTO, GPU_OFF, GPU_ON, GPU_CUDA, GPU_HIP, GPU_OPENCL }; /* from ON, required */
enum tune_mode { TUNE_AUTO, TUNE_OFF, TUNE_ON };
enum nccl_mode { NCCL_AUTO, NCCL_OFF, NCCL_SHARED };

/* Strings point into the environment, and are NULL if the variable is unset or empty. */
struct settings {
    const char *mapper;
    const char *mapper_args;
    const char *stats;
    const char *profile;
    int64_t profile_size;
    const char *graph;
    const char *dump;
    int explain;
    int workers; /* 0: one for each core of the rank */
    int window;
    int reuse;
    int gpu;             /* enum gpu_mode */
    int64_t gpu_memory;  /* 0: what is free */
    int64_t copy_memory; /* 0: a share of what is free */
    int nccl;            /* enum nccl_mode */
    int tune;            /* enum tune_mode */
    int reproducible;
    int wait_warning;          /* in seconds; 0: never */
    int64_t checkpoint_memory; /* 0: a share of what is free */
    int check;
    int heartbeat; /* in seconds; 0: never */
    int grace;     /* in seconds */
    int64_t cache_size;
};

struct setting {
    const char *name;
    const char *fallback; /* the value when it is unset */
    const char *help;
    enum { SETTING_TEXT, SETTING_NUMBER, SETTING_BYTES, SETTING_CHOICE } kind;
    size_t offset;
    int least, most;     /* of a number */
    const char *choices; /* "auto|off|on", in the order of their enum */
};

/* Ends with a row whose name is NULL. */
extern const struct setting setting_table[];

tsr_status settings_read(struct settings *settings, struct error *error);

/* Returns the absolute path of the file that a setting names, which the caller frees. A relative
 * path starts from the directory in which the process started, unless the program set the variable
 * itself. */
char *setting_path(const char *text);

/* Prints a line to stderr for each unknown TSR_* variable, and suggests the nearest setting. */
void settings_warn_of_unknown(const char *program);
