/* Reading the text form that text.c prints, by recursive descent. An operation's attributes and
 * types follow its bodies, so the nodes are verified only once the whole text has been read. */
#include "compiler/tile/mlir.h"

#include <ctype.h>
#include <errno.h>

struct parser {
    tsr_tile_kernel *kernel;
    const char *at;
    tsr_site site;       /* of `at` */
    struct table values; /* nodes, by the digest of their names */
};

/* Every function returns false once the kernel has a mistake. */
#define FAIL(kind, ...) tile_fail(&p->kernel->error, TSR_TILE_ERROR_##kind, p->site, __VA_ARGS__)

/* ---- Tokens ---- */

static char peek(struct parser *p) {
    for (;; p->at++) {
        if (p->at[0] == '/' && p->at[1] == '/') p->at += strcspn(p->at, "\n");
        if (!isspace((unsigned char)*p->at)) return *p->at;
        p->site.line += *p->at == '\n';
    }
}

static bool accept(struct parser *p, const char *token) {
    if (peek(p) != *token || strncmp(p->at, token, strlen(token)) != 0) return false;
    p->at += strlen(token);
    return true;
}

static bool expected(struct parser *p, const char *what) {
    if (!peek(p)) return FAIL(STRUCTURE, "expected %s, but the text ends", what);
    int length = 0;
    while (length < 24 && isgraph((unsigned char)p->at[length]))
        length++;
    return FAIL(STRUCTURE, "expected %s, but found '%.*s'", what, length, p->at);
}

static bool expect(struct parser *p, const char *token) {
    return accept(p, token) || expected(p, token);
}

/* Accepts a word only as a whole. */
static bool accept_word(struct parser *p, const char *word) {
    peek(p);
    size_t length = strlen(word);
    return !strncmp(p->at, word, length) && !isalnum((unsigned char)p->at[length]) &&
           p->at[length] != '_' && accept(p, word);
}

static bool read_integer(struct parser *p, int64_t *value) {
    bool negative = peek(p) == '-';
    if (!isdigit((unsigned char)p->at[negative])) return expected(p, "an integer");
    char *end;
    errno = 0;
    *value = strtoll(p->at, &end, 10);
    if (errno) return FAIL(VALUE, "an integer does not fit in 64 bits");
    p->at = end;
    return true;
}

static bool read_real(struct parser *p, double *value) {
    bool negative = peek(p) == '-';
    if (!isdigit((unsigned char)p->at[negative])) return expected(p, "a number");
    char *end;
    if (!strncmp(p->at, "0x", 2))
        *value = (tsr_tile_number){.integer = (int64_t)strtoull(p->at, &end, 16)}.real;
    else
        *value = strtod(p->at, &end);
    p->at = end;
    return !accept(p, ":") || expect(p, "f64");
}

static char read_escape(struct parser *p) {
    static const char letters[] = "nt\"\\", meanings[] = "\n\t\"\\";
    if (isxdigit((unsigned char)p->at[0]) && isxdigit((unsigned char)p->at[1])) {
        p->at += 2;
        return (char)strtol((char[]){p->at[-2], p->at[-1], '\0'}, NULL, 16);
    }
    const char *letter = *p->at ? strchr(letters, *p->at++) : NULL;
    return letter ? meanings[letter - letters] : '\0';
}

static bool read_string(struct parser *p, const char **value) {
    if (!accept(p, "\"")) return expected(p, "a string");
    VEC(char) text = {0};
    bool good = true;
    while (good && *p->at != '"') {
        char character = *p->at && *p->at != '\n' ? *p->at++ : '\0';
        if (character == '\\') character = read_escape(p);
        VEC_PUSH(&text, character);
        good = character;
    }
    VEC_PUSH(&text, '\0');
    *value = tile_intern(p->kernel, text.at);
    VEC_FREE(&text);
    p->at += good;
    return good || FAIL(STRUCTURE, "a string is not closed on its line, or has a bad escape");
}

/* "%x", or "%x#1" for one of several results. */
static bool read_name(struct parser *p, struct digest *name) {
    if (!accept(p, "%")) return expected(p, "a value such as %1");
    const char *start = p->at;
    while (isalnum((unsigned char)*p->at) || (*p->at && strchr("_$.-", *p->at)))
        p->at++;
    *name = digest_bytes(DIGEST_EMPTY, start, (size_t)(p->at - start));
    return p->at > start || expected(p, "the name of a value");
}

/* Returns whether a list that `close` ends has another item. */
static bool next_item(struct parser *p, size_t count, const char *close) {
    if (p->kernel->error.kind || accept(p, close)) return false;
    return !count || accept(p, ",") || expected(p, close);
}

/* ---- Types, attributes and locations ---- */

static bool read_type(struct parser *p, struct tile_type *type) {
    bool is_memory = accept(p, "memref<"), has_shape = is_memory || accept(p, "tensor<");
    *type = (struct tile_type){.kind = is_memory ? TYPE_TENSOR : TYPE_VALUE};
    while (has_shape && (isdigit((unsigned char)peek(p)) || peek(p) == '?')) {
        if (type->shape.count == TSR_TILE_MAX_DIMS)
            return FAIL(LIMIT, "a type has at most %d dimensions", TSR_TILE_MAX_DIMS);
        int64_t *extent = &type->shape.at[type->shape.count++];
        *extent = TILE_DYNAMIC;
        if ((!accept(p, "?") && !read_integer(p, extent)) || !expect(p, "x")) return false;
    }
    for (unsigned dtype = 0; !type->dtype && dtype < DTYPE_COUNT; dtype++)
        if (tile_dtype_is_valid(dtype) && accept_word(p, tile_dtype_spelling(dtype).text))
            type->dtype = dtype;
    if (!type->dtype) return expected(p, "a type");
    if (is_memory && accept(p, ",") && expect(p, "3")) type->kind = TYPE_SHARED;
    return (!has_shape || expect(p, ">")) && tile_verify_type(p->kernel, type, p->site);
}

static bool read_choice(struct parser *p, const struct tile_attribute_info *info, int64_t *value) {
    const char *name = "";
    if (!read_string(p, &name)) return false;
    for (*value = 1; *value <= info->most; ++*value)
        if (!strcmp(info->choice(*value), name)) return true;
    return FAIL(VALUE, "there is no %s named \"%.64s\"", info->name, name);
}

static bool read_list(struct parser *p, const struct tile_attribute_info *info, void *field) {
    tsr_coords *list = field;
    struct tile_strings *strings = field;
    int *count = info->form == FORM_LIST ? &list->count : &strings->count;
    if (!expect(p, "[")) return false;
    for (*count = 0; next_item(p, (size_t)*count, "]"); ++*count) {
        if (*count == TSR_TILE_MAX_DIMS)
            return FAIL(LIMIT, "%s has at most %d items", info->name, TSR_TILE_MAX_DIMS);
        if (info->form == FORM_LIST)
            read_integer(p, &list->at[*count]);
        else
            read_string(p, &strings->at[*count]);
    }
    return !p->kernel->error.kind;
}

static bool read_attribute(struct parser *p, struct tile_node *node) {
    unsigned attribute = 0;
    while (attribute < ATTR_COUNT && !accept_word(p, tile_attributes[attribute].name))
        attribute++;
    if (attribute == ATTR_COUNT) return expected(p, "the name of an attribute");
    const struct tile_attribute_info *info = &tile_attributes[attribute];
    void *field = tile_attribute_in(node, attribute);
    if (!expect(p, "=")) return false;
    switch (info->form) {
    case FORM_INTEGER:
        return read_integer(p, field) && (!accept(p, ":") || expect(p, "i64"));
    case FORM_CHOICE:
        return read_choice(p, info, field);
    case FORM_REAL:
        return read_real(p, field);
    case FORM_STRING:
        return read_string(p, field);
    default:
        return read_list(p, info, field);
    }
}

/* They follow from the operands and results; see mlir_put_segments. */
static void skip_segments(struct parser *p) {
    if (!expect(p, "=") || !expect(p, "array<i32:")) return;
    for (size_t count = 0; next_item(p, count, ">"); count++)
        read_integer(p, &(int64_t){0});
}

static bool read_attributes(struct parser *p, struct tile_node *node) {
    if (!accept(p, "{")) return !p->kernel->error.kind;
    for (size_t count = 0; next_item(p, count, "}"); count++)
        if (accept_word(p, "operand_segment_sizes") || accept_word(p, "result_segment_sizes"))
            skip_segments(p);
        else
            read_attribute(p, node);
    return !p->kernel->error.kind;
}

static bool read_site(struct parser *p, tsr_site *site) {
    if (!accept(p, "loc(")) return true;
    *site = (tsr_site){0};
    if (accept(p, "unknown")) return expect(p, ")");
    int64_t line = 0, column;
    if (!read_string(p, &site->file) || !expect(p, ":") || !read_integer(p, &line) ||
        !expect(p, ":") || !read_integer(p, &column))
        return false;
    if (line < 0 || line > INT32_MAX) return FAIL(VALUE, "a line's number is out of range");
    site->line = (int)line;
    return expect(p, ")");
}

/* ---- Operations ---- */

/* A name may be defined again, as MLIR does in sibling bodies. The verifier checks scopes. */
static void define(struct parser *p, struct digest name, struct tile_node *node) {
    if (table_find(&p->values, name)) table_remove(&p->values, name);
    table_insert(&p->values, name, node);
}

struct names {
    size_t count;
    struct digest at[TSR_TILE_MAX_OPERANDS];
};

/* "%a, %b =", or "%a:2 =". */
static bool read_result_names(struct parser *p, struct names *names) {
    names->count = 0;
    if (peek(p) != '%') return true;
    while (next_item(p, names->count, "=")) {
        struct digest name = DIGEST_EMPTY;
        int64_t count = 1;
        if (!read_name(p, &name) || (accept(p, ":") && !read_integer(p, &count))) return false;
        if (count < 1 || (size_t)count > COUNT_OF(names->at) - names->count)
            return FAIL(LIMIT, "an operation has at most %zu results", COUNT_OF(names->at));
        for (uint64_t r = 0; r < (uint64_t)count; r++)
            names->at[names->count++] = digest_add(name, r);
    }
    return !p->kernel->error.kind;
}

static bool read_operands(struct parser *p, struct tile_node *node) {
    if (!expect(p, "(")) return false;
    while (next_item(p, node->operands.count, ")")) {
        struct digest name = DIGEST_EMPTY;
        int64_t number = 0;
        peek(p);
        const char *start = p->at;
        if (!read_name(p, &name)) return false;
        if (*p->at == '#' && (!accept(p, "#") || !read_integer(p, &number))) return false;
        struct tile_node *operand = table_find(&p->values, digest_add(name, (uint64_t)number));
        if (!operand)
            return FAIL(STRUCTURE, "%.*s is not defined", (int)min64(p->at - start, 64), start);
        VEC_PUSH(&node->operands, operand);
    }
    return !p->kernel->error.kind;
}

static bool read_signature(struct parser *p, struct tile_node *node, const struct names *names) {
    struct tile_type type;
    size_t count = 0;
    if (!expect(p, ":") || !expect(p, "(")) return false;
    for (; next_item(p, count, ")"); count++)
        if (read_type(p, &type) && count < node->operands.count &&
            !tile_type_equal(&type, &node->operands.at[count]->type))
            FAIL(TYPE, "operand %zu is %s, and not %s", count,
                 tile_type_text(&node->operands.at[count]->type).text, tile_type_text(&type).text);
    if (count != node->operands.count) FAIL(TYPE, "each operand needs one type");
    if (p->kernel->error.kind || !expect(p, "->")) return false;

    bool is_list = accept(p, "("), has_bodies = tile_ops[node->op].body_count;
    for (count = 0; is_list ? next_item(p, count, ")") : !count; count++) {
        if (!read_type(p, &type)) return false;
        if (count >= names->count || (count && !has_bodies)) break;
        struct tile_node *result = node;
        if (has_bodies) {
            result = tile_node_create(p->kernel, node->body,
                                      &(struct tile_node){.op = TILE_RESULT,
                                                          .site = node->site,
                                                          .source = node,
                                                          .integer = (int64_t)count});
            VEC_PUSH(&node->results, result);
        }
        result->type = type;
        define(p, names->at[count], result);
    }
    if (count != names->count) FAIL(TYPE, "each result needs one name and one type");
    return !p->kernel->error.kind;
}

static bool read_arguments(struct parser *p, struct tile_body *body) {
    if (!accept(p, "^")) return true;
    while (isalnum((unsigned char)*p->at))
        p->at++;
    if (accept(p, "("))
        while (next_item(p, body->arguments.count, ")")) {
            struct digest name = DIGEST_EMPTY;
            struct tile_node *argument =
                tile_node_create(p->kernel, body,
                                 &(struct tile_node){.op = TILE_ARGUMENT,
                                                     .site = p->site,
                                                     .integer = (int64_t)body->arguments.count});
            VEC_PUSH(&body->arguments, argument);
            if (read_name(p, &name) && expect(p, ":") && read_type(p, &argument->type) &&
                read_site(p, &argument->site))
                define(p, digest_add(name, 0), argument);
        }
    return !p->kernel->error.kind && expect(p, ":");
}

static bool read_operation(struct parser *p, struct tile_body *body);

static bool read_body(struct parser *p, struct tile_body *body) {
    if (tile_nesting(body) > TSR_TILE_MAX_NESTING)
        return FAIL(LIMIT, "grids, loops and branches are nested at most %d deep",
                    TSR_TILE_MAX_NESTING);
    if (!expect(p, "{") || (body->owner && !read_arguments(p, body))) return false;
    bool is_closed = false;
    while (!is_closed && peek(p) != '}' && strncmp(p->at, "\"llvm.", 6) != 0) {
        if (!read_operation(p, body)) return false;
        is_closed = tile_yield_of(body)->op == TILE_YIELD;
    }
    if (body->owner && !is_closed) return FAIL(STRUCTURE, "a body must end with a yield");
    if (accept(p, MLIR_TERMINATOR) && !read_site(p, &(tsr_site){0})) return false;
    return expect(p, "}");
}

static bool read_operation(struct parser *p, struct tile_body *body) {
    struct names names;
    peek(p);
    tsr_site site = p->site;
    if (!read_result_names(p, &names) || !expect(p, "\"tessera.tile.")) return false;
    enum tile_op op = 0;
    while (op < TILE_ARGUMENT && !accept_word(p, tile_ops[op].name))
        op++;
    if (op == TILE_ARGUMENT) return expected(p, "the name of an operation");
    struct tile_node *node =
        tile_node_create(p->kernel, body, &(struct tile_node){.op = op, .site = site});
    VEC_PUSH(&body->nodes, node);
    if (!expect(p, "\"") || !read_operands(p, node)) return false;
    for (int b = 0; b < tile_ops[op].body_count; b++)
        if (!expect(p, b ? "," : "(") || !read_body(p, &node->bodies[b])) return false;
    return (!tile_ops[op].body_count || expect(p, ")")) && read_attributes(p, node) &&
           read_signature(p, node, &names) && read_site(p, &node->site);
}

static bool read_kernel(struct parser *p) {
    static const char *const opening[] = {"\"tessera.tile.kernel\"", "(", ")", "("};
    static const char *const naming[] = {")", "{", "name", "="};
    static const char *const closing[] = {"}", ":", "(", ")", "->", "(", ")"};
    bool good = true;
    for (size_t t = 0; good && t < COUNT_OF(opening); t++)
        good = expect(p, opening[t]);
    good = good && read_body(p, &p->kernel->body);
    for (size_t t = 0; good && t < COUNT_OF(naming); t++)
        good = expect(p, naming[t]);
    good = good && read_string(p, &p->kernel->name);
    for (size_t t = 0; good && t < COUNT_OF(closing); t++)
        good = expect(p, closing[t]);
    return good && read_site(p, &p->kernel->site) && (!peek(p) || expected(p, "the end"));
}

static void verify_node(struct tile_node *node, void *kernel) {
    tile_verify(kernel, node);
}

tsr_tile_kernel *tsr_tile_parse(const char *text, size_t size, const char *file) {
    TILE_NUMBER_SCOPE;
    tsr_tile_kernel *kernel = (tsr_tile_create)(NULL, (tsr_site){file ? file : "<text>", 1});
    struct parser *p = &(struct parser){kernel, .site = kernel->site};
    if (size > TSR_TILE_MAX_TEXT) {
        FAIL(LIMIT, "the text has more than %d bytes", TSR_TILE_MAX_TEXT);
    } else if (!text || memchr(text, '\0', size)) {
        FAIL(STRUCTURE, "the text is NULL, or has a zero byte");
    } else {
        char *copy = memcpy(NEW_ARRAY(char, size + 1), text, size);
        p->at = copy;
        if (read_kernel(p)) tile_walk(&kernel->body, verify_node, kernel);
        free(copy);
        table_clear(&p->values, NULL, NULL);
    }
    tsr_tile_finish(kernel);
    return kernel;
}
