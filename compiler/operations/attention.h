/* Attention on CPUs, as one task forwards and one backwards.
 *
 * Both go through the scores a block at a time, and skip the keys that no query of the block may
 * see. So the matrix of scores is never stored, and a cache is read only as far as it is filled.
 * The forward task leaves the logarithm of each softmax's denominator, from which the backward task
 * computes the weights again.
 *
 * attention.c makes the calls, and defines them in primitives. attention_task.c runs them. */
#pragma once

#include "compiler/graph/graph.h"

/* The forward task reads those before OUTPUT, and writes OUTPUT and LOG_TOTALS. The backward task
 * reads those before D_QUERIES, and writes the others, which are f32. The mask may be left out. Any
 * other operand may have its last two dimensions joined, which saves copying it for a reshape. */
enum attention_operand {
    ATTENTION_QUERIES, /* (batch, queries, heads, width) */
    ATTENTION_KEYS,    /* (batch, keys, groups, width) */
    ATTENTION_VALUES,
    ATTENTION_START,  /* an i64: the position of the first query among the keys */
    ATTENTION_MASK,   /* bools, whose four dimensions broadcast to (batch, heads, queries, keys) */
    ATTENTION_OUTPUT, /* (batch, queries, heads, the values' width) */
    ATTENTION_LOG_TOTALS, /* (batch, queries, heads, 1), of f32 */
    ATTENTION_D_OUTPUT,
    ATTENTION_D_QUERIES,
    ATTENTION_D_KEYS,
    ATTENTION_D_VALUES,
    ATTENTION_OPERANDS
};

/* A call's options. No query sees a key whose position is past the last query's. */
struct attention_options {
    double scale;
    int64_t queries, group_size; /* the latter counts the heads that share their keys */
    int64_t width, value_width;
    int64_t is_causal, has_mask, is_backward;
};

static inline struct attention_options attention_options_of(const void *words) {
    struct attention_options options;
    memcpy(&options, words, sizeof options);
    return options;
}

/* What an input or a result is. Results are numbered after the inputs. */
static inline int attention_role(const struct attention_options *options, int operand) {
    return operand + (operand >= ATTENTION_MASK && !options->has_mask);
}

/* The extent of an operand's last dimension, if that is not joined. */
static inline int64_t attention_width(const struct attention_options *options, int role) {
    if (role == ATTENTION_LOG_TOTALS) return 1;
    bool is_key_like = role == ATTENTION_QUERIES || role == ATTENTION_KEYS ||
                       role == ATTENTION_D_QUERIES || role == ATTENTION_D_KEYS;
    return is_key_like ? options->width : options->value_width;
}

tsr_task *attention_task(tsr_runtime *rt, const struct expr *call, tsr_value *args);
