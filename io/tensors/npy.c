/* Reading and writing .npy headers: a magic string, a version, a length, and a Python dictionary
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
 * The bytes may be anything at all. Nothing is read past their end. */
#include "io/tensors/npy.h"

#include <stdio.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_SIZE = 6, ALIGNMENT = 64 };

static const char native_order = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<';

/* ---- The prefix ---- */

static bool starts_with(const void *bytes, size_t count, const char *prefix) {
    return count >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

bool npy_starts(const void *bytes, size_t count) {
    return count > 0 && memcmp(bytes, MAGIC, count < MAGIC_SIZE ? count : MAGIC_SIZE) == 0;
}

static size_t prefix_size(const unsigned char *bytes) {
    return bytes[MAGIC_SIZE] == 1 ? NPY_PREFIX - 2 : NPY_PREFIX;
}

tsr_status npy_header_size(const void *bytes, size_t count, size_t *size, struct error *error) {
    const unsigned char *at = bytes;
    if (!npy_starts(bytes, count)) return file_error(error, "it is not a .npy file");
    if (count < NPY_PREFIX) return file_error(error, "it is truncated inside its header");

    int major = at[MAGIC_SIZE], minor = at[MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor != 0)
        return file_error(error, "its .npy version is %d.%d; only 1.0, 2.0 and 3.0 are known",
                          major, minor);

    size_t length = 0;
    for (size_t i = prefix_size(at); i-- > MAGIC_SIZE + 2;)
        length = length << 8 | at[i];
    *size = prefix_size(at) + length;
    if (*size > NPY_MAX_HEADER)
        return file_error(error, "its header claims %zu bytes, and the limit is %d", *size,
                          NPY_MAX_HEADER);
    if (*size < NPY_PREFIX) return file_error(error, "its header is damaged: it is empty");
    return TSR_OK;
}

/* ---- Python's literals ---- */

struct text {
    const char *at, *end;
};

static size_t text_size(struct text text) {
    return (size_t)(text.end - text.at);
}

static bool text_is(struct text text, const char *word) {
    return text_size(text) == strlen(word) && starts_with(text.at, text_size(text), word);
}

static bool next_is_one_of(const struct text *text, const char *set) {
    return text->at < text->end && *text->at && strchr(set, *text->at);
}

static void skip_space(struct text *text) {
    while (next_is_one_of(text, " \t\r\n"))
        text->at++;
}

static bool take(struct text *text, const char *word) {
    skip_space(text);
    if (!starts_with(text->at, text_size(*text), word)) return false;
    text->at += strlen(word);
    return true;
}

/* Accepts only short, printable strings, so that they can be shown in a message. */
static bool take_string(struct text *text, struct text *string) {
    take(text, "u"); /* Python 2 */
    if (!next_is_one_of(text, "'\"")) return false;
    char quote = *text->at++;
    string->at = text->at;
    while (text->at < text->end && *text->at != quote && *text->at >= ' ' && *text->at <= '~')
        text->at++;
    string->end = text->at;
    return text->at < text->end && *text->at++ == quote && text_size(*string) <= 64;
}

/* A number that is too large becomes INT64_MAX, which no file can hold. */
static bool take_number(struct text *text, int64_t *number) {
    skip_space(text);
    if (!next_is_one_of(text, "0123456789")) return false;
    char *end;
    *number = strtoll(text->at, &end, 10);
    text->at = end;
    take(text, "L"); /* Python 2 */
    return true;
}

/* ---- The dictionary ---- */

static tsr_status damaged(struct error *error, const char *expected) {
    return file_error(error, "its header is damaged: expected %s", expected);
}

static tsr_status refuse_type(struct text descr, char kind, struct error *error) {
    const char *what = "numbers of a type that no region can hold";
    if (kind == 'O') what = "pickled Python objects";
    if (kind == 'S' || kind == 'U') what = "strings";
    if (kind == 'M' || kind == 'm') what = "dates or times";
    if (kind == 'V') what = "raw bytes of an unknown type";
    return file_error(error, "it holds %s ('%.*s'); convert the array, as with astype('float32')",
                      what, (int)text_size(descr), descr.at);
}

static tsr_status parse_type(struct text *text, struct file_layout *layout, struct error *error) {
    struct text descr;
    if (take(text, "["))
        return file_error(error,
                          "it holds a structured array; save each field as an array of its own");
    if (!take_string(text, &descr)) return damaged(error, "a type after 'descr'");

    struct text code = descr;
    layout->swapped = next_is_one_of(&code, "<>") && *code.at != native_order;
    if (next_is_one_of(&code, "<>|=")) code.at++;
    if (code.at == code.end) return damaged(error, "a type after 'descr'");

    for (layout->type = 0; (unsigned)layout->type < DTYPE_COUNT; layout->type++) {
        const char *name = dtype_table[layout->type].npy_name;
        if (name && text_is(code, name)) return TSR_OK;
    }
    return refuse_type(descr, *code.at, error);
}

static tsr_status parse_order(struct text *text, struct file_layout *layout, struct error *error) {
    layout->column_major = take(text, "True");
    if (layout->column_major || take(text, "False")) return TSR_OK;
    return damaged(error, "True or False after 'fortran_order'");
}

static tsr_status parse_shape(struct text *text, struct file_layout *layout, struct error *error) {
    int dims = 0;
    if (!take(text, "(")) return damaged(error, "a tuple after 'shape'");
    for (bool more = true; !take(text, ")"); dims++) {
        int64_t extent;
        if (!more || !take_number(text, &extent)) return damaged(error, "sizes in 'shape'");
        if (dims < TSR_MAX_AXES) layout->shape.at[dims] = extent;
        more = take(text, ",");
    }
    if (dims > TSR_MAX_AXES)
        return file_error(error, "it has %d dimensions, and the limit is %d", dims, TSR_MAX_AXES);
    layout->shape.count = dims;
    return TSR_OK;
}

static const struct {
    const char *name;
    tsr_status (*parse)(struct text *text, struct file_layout *layout, struct error *error);
} keys[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static tsr_status parse_dictionary(struct text *text, struct file_layout *layout,
                                   struct error *error) {
    static const char each_key[] = "each of 'descr', 'fortran_order' and 'shape' once";
    bool seen[COUNT_OF(keys)] = {false};
    if (!take(text, "{")) return damaged(error, "a dictionary");

    for (size_t entry = 0; entry < COUNT_OF(keys); entry++) {
        struct text name;
        if ((entry > 0 && !take(text, ",")) || !take_string(text, &name) || !take(text, ":"))
            return damaged(error, each_key);
        size_t k = 0;
        while (k < COUNT_OF(keys) && !text_is(name, keys[k].name))
            k++;
        if (k == COUNT_OF(keys) || seen[k]) return damaged(error, each_key);
        seen[k] = true;
        if (keys[k].parse(text, layout, error) != TSR_OK) return error->status;
    }

    take(text, ",");
    if (!take(text, "}")) return damaged(error, "the end of the dictionary");
    skip_space(text);
    /* Without the newline the length is wrong, as after a copy that changed the line ends, and
     * every element would be read from the wrong place. */
    if (text->at != text->end || text->end[-1] != '\n')
        return damaged(error, "spaces and a newline after the dictionary");
    return TSR_OK;
}

tsr_status npy_parse(const void *bytes, size_t count, struct file_layout *layout,
                     struct error *error) {
    size_t size;
    if (npy_header_size(bytes, count, &size, error) != TSR_OK) return error->status;
    if (count < size) return file_error(error, "it is truncated inside its header");

    char *header = memcpy(NEW_ARRAY(char, size + 1), bytes, size); /* for strtoll's terminator */
    struct text text = {header + prefix_size(bytes), header + size};
    *layout = (struct file_layout){.offset = (int64_t)size};
    tsr_status status = parse_dictionary(&text, layout, error);
    free(header);
    if (status) return status;
    if (!file_layout_measure(layout))
        return file_error(error, "its header is damaged: the shape is too large for any file");
    return TSR_OK;
}

struct npy_header npy_format(tsr_dtype type, const tsr_coords *shape) {
    enum { START = NPY_PREFIX - 2 };
    const struct dtype_info *stored = &dtype_table[type];
    struct short_text tuple = coords_text(shape);
    struct npy_header header = {.bytes = MAGIC "\1"};

    int length = snprintf(header.bytes + START, sizeof header.bytes - START,
                          "{'descr': '%c%s', 'fortran_order': False, 'shape': %.*s%s), }",
                          stored->size == 1 ? '|' : native_order, stored->npy_name,
                          (int)strlen(tuple.text) - 1, tuple.text, shape->count == 1 ? "," : "");
    size_t used = START + (size_t)length;
    header.size = round_up(used + 1, ALIGNMENT);
    memset(header.bytes + used, ' ', header.size - used);
    header.bytes[header.size - 1] = '\n';
    header.bytes[MAGIC_SIZE + 2] = (char)(header.size - START);
    return header;
}
