/* CSV as programs and spreadsheets write it: any line ends, quoted fields, and spaces
 * around them. */
#include "base/text.h"
#include "tools/report/report.h"

static bool ends_line(const char *at) {
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

static bool line_has_all(char *line, char *end, const char *const *words, int count) {
    char after = *end;
    *end = '\0';
    while (count && strcasestr(line, words[count - 1]))
        count--;
    *end = after;
    return !count;
}

struct csv csv_open(char *text, const char *const *titles, int count) {
    text += text_mark_size(text);
    struct csv csv = {.rest = text, .next_line = 1};
    for (int number = 1; *text;) {
        char *end = text + strcspn(text, "\r\n");
        if (line_has_all(text, end, titles, count)) {
            csv = (struct csv){.rest = text, .next_line = number};
            break;
        }
        number += ends_line(end);
        text = end + (*end != '\0');
    }
    const char *first = strpbrk(csv.rest, ",;\t");
    csv.separator = first ? *first : ',';
    return csv;
}

static bool is_blank(const struct csv *csv, char c) {
    return c != csv->separator && (c == ' ' || c == '\t');
}

static bool ends_field(const struct csv *csv, char c) {
    return c == csv->separator || c == '\r' || c == '\n' || !c;
}

/* Moves a quoted field's text to its start, and returns its end, or NULL if the quotes
 * are wrong. */
static char *unquote(struct csv *csv) {
    char *to = csv->rest++;
    for (; *csv->rest != '"' || *++csv->rest == '"'; *to++ = *csv->rest++) {
        if (!*csv->rest) return NULL;
        csv->next_line += ends_line(csv->rest);
    }
    while (is_blank(csv, *csv->rest))
        csv->rest++;
    return ends_field(csv, *csv->rest) ? to : NULL;
}

static char *plain_end(struct csv *csv) {
    char *end = csv->rest;
    for (; !ends_field(csv, *csv->rest); csv->rest++)
        if (!is_blank(csv, *csv->rest)) end = csv->rest + 1;
    return end;
}

static tsr_status read_record(struct csv *csv, bool *empty, struct error *error) {
    csv->line = csv->next_line;
    for (char after = csv->separator; after == csv->separator;) {
        while (is_blank(csv, *csv->rest))
            csv->rest++;
        char *field = csv->rest;
        char *end = *field == '"' ? unquote(csv) : plain_end(csv);
        if (!end)
            return error_set(error, TSR_ERROR_FILE, "line %d: a field's quotes do not enclose it",
                             csv->line);
        after = *csv->rest;
        csv->rest += after == '\r' && csv->rest[1] == '\n' ? 2 : after != '\0';
        *end = '\0';
        *empty &= !*field;
        VEC_PUSH(&csv->fields, field);
    }
    csv->next_line++;
    return TSR_OK;
}

tsr_status csv_next(struct csv *csv, struct error *error) {
    for (bool empty = true; empty;) {
        csv->fields.count = 0;
        if (!*csv->rest) break;
        if (read_record(csv, &empty, error)) return TSR_ERROR_FILE;
    }
    return TSR_OK;
}
