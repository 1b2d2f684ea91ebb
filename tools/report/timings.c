/* Timings of matrix products: a chart and a table for each kernel and type. */
#include <math.h>
#include <strings.h>

#include "tools/report/report.h"

enum { KERNEL, DTYPE, PATH, M, N, K, MS, TFLOPS, COLUMNS };
static const char *const titles[COLUMNS] = {"kernel", "dtype", "path", "M",
                                            "N",      "K",     "ms",   "tflops"};

/* The path that the others are compared with. */
static const char peer[] = "cublaslt";

struct timing {
    const char *text[COLUMNS];
    double number[COLUMNS];
    int line;
};

typedef VEC(struct timing) timing_list;

#define BAD_FILE(error, ...) error_set(error, TSR_ERROR_FILE, __VA_ARGS__)

static tsr_status find_columns(const struct csv *csv, size_t *places, struct error *error) {
    for (int c = 0; c < COLUMNS; c++) {
        int found = 0;
        for (size_t i = 0; i < csv->fields.count; i++)
            if (!strcasecmp(csv->fields.at[i], titles[c])) {
                places[c] = i;
                found++;
            }
        if (found != 1)
            return BAD_FILE(error,
                            "it has %s column \"%s\": a line must name "
                            "kernel,dtype,path,M,N,K,ms,tflops",
                            found ? "more than one" : "no", titles[c]);
    }
    return TSR_OK;
}

/* If the separator is not a comma, a comma may be a decimal point. A size such as 32.000 is
 * refused, since it may mean 32 or 32000. */
static bool read_number(const struct csv *csv, int column, const char *field, double *number) {
    char copy[64];
    if (strlen(field) >= sizeof copy || field[strspn(field, "0123456789.,eE+-")]) return false;
    snprintf(copy, sizeof copy, "%s", field);
    char *comma = strchr(copy, ',');
    if (comma && csv->separator != ',' && column >= MS) *comma = '.';
    char *end;
    *number = strtod(copy, &end);
    if (end == copy || *end || *number < 0 || *number > 1e15) return false;
    const char *point = strchr(copy, '.');
    return column >= MS || (*number == floor(*number) && !(point && strspn(point + 1, "0") == 3));
}

static tsr_status read_timing(const struct csv *csv, const size_t *places, struct timing *timing,
                              struct error *error) {
    *timing = (struct timing){.line = csv->line};
    for (int c = 0; c < COLUMNS; c++) {
        const char *field = timing->text[c] = csv->fields.at[places[c]];
        if (c < M && !*field) return BAD_FILE(error, "line %d has no %s", csv->line, titles[c]);
        if (c >= M && !read_number(csv, c, field, &timing->number[c]))
            return BAD_FILE(error,
                            "line %d: %s is \"%.40s\", and must be a %snumber from 0 to 1e15%s",
                            csv->line, titles[c], field, c < MS ? "whole " : "",
                            c < MS ? ", with its digits not in groups" : "");
    }
    return TSR_OK;
}

static tsr_status read_timings(struct csv *csv, timing_list *timings, struct error *error) {
    size_t places[COLUMNS];
    if (csv_next(csv, error) || find_columns(csv, places, error)) return TSR_ERROR_FILE;
    for (size_t width = csv->fields.count;;) {
        if (csv_next(csv, error)) return TSR_ERROR_FILE;
        if (!csv->fields.count) break;
        if (csv->fields.count != width)
            return BAD_FILE(error, "line %d has %zu field%s, and the header has %zu", csv->line,
                            csv->fields.count, plural(csv->fields.count), width);
        /* Runs that were appended to one file each have a header. */
        if (!strcasecmp(csv->fields.at[places[TFLOPS]], titles[TFLOPS])) {
            if (find_columns(csv, places, error)) return TSR_ERROR_FILE;
            continue;
        }
        struct timing timing;
        if (read_timing(csv, places, &timing, error)) return TSR_ERROR_FILE;
        VEC_PUSH(timings, timing);
    }
    return timings->count ? TSR_OK : BAD_FILE(error, "it has no timings");
}

typedef int order_fn(const struct timing *x, const struct timing *y);

static int by_chart(const struct timing *x, const struct timing *y) {
    int order = strcasecmp(x->text[KERNEL], y->text[KERNEL]);
    return order ? order : strcasecmp(x->text[DTYPE], y->text[DTYPE]);
}

static int by_shape(const struct timing *x, const struct timing *y) {
    int order = by_chart(x, y);
    for (int c = M; !order && c <= K; c++)
        order = (x->number[c] > y->number[c]) - (x->number[c] < y->number[c]);
    return order;
}

static bool is_peer(const struct timing *timing) {
    return !strcasecmp(timing->text[PATH], peer);
}

/* Among the timings of one shape, the peer's come first. */
static int by_place(const void *first, const void *second) {
    const struct timing *x = first;
    const struct timing *y = second;
    int order = by_shape(x, y);
    if (!order) order = is_peer(y) - is_peer(x);
    return order ? order : x->line - y->line;
}

/* The end of the timings that are equal to the first. */
static const struct timing *run_end(const struct timing *first, const struct timing *end,
                                    order_fn *order) {
    const struct timing *at = first;
    while (at < end && !order(first, at))
        at++;
    return at;
}

/* Paths get colours in order of appearance, and any extra paths share the last colour. Colour 0 is
 * the peer's. */
static int colour_of(const struct timing *timing, const char **palette) {
    if (is_peer(timing)) return 0;
    int colour = 1;
    while (colour < COLOURS - 1 && palette[colour] &&
           strcasecmp(palette[colour], timing->text[PATH]) != 0)
        colour++;
    palette[colour] = timing->text[PATH];
    return colour;
}

/* `first` is the first timing of the same shape. The text is empty unless that is the peer's. */
static struct short_text ratio_text(const struct timing *timing, const struct timing *first) {
    struct short_text out = {""};
    if (!is_peer(timing) && is_peer(first) && first->number[TFLOPS] > 0)
        snprintf(out.text, sizeof out.text, "%.2f×",
                 timing->number[TFLOPS] / first->number[TFLOPS]);
    return out;
}

static void write_chart(FILE *page, const struct timing *begin, const struct timing *end,
                        const char **palette) {
    const double gap = 0.6;
    double rows = 0;
    double most = 0;
    for (const struct timing *t = begin; t < end; t++) {
        rows += 1 + (t == begin || by_shape(t - 1, t) ? gap : 0);
        most = fmax(most, t->number[TFLOPS]);
    }
    struct chart chart = chart_begin(page, rows, most, "TFLOP/s");
    double row = 0;
    char text[256];
    for (const struct timing *first = begin, *next; first < end; first = next) {
        next = run_end(first, end, by_shape);
        snprintf(text, sizeof text, "%.0f × %.0f × %.0f", first->number[M], first->number[N],
                 first->number[K]);
        chart_label(&chart, row + (double)(next - first - 1) / 2, text);
        for (const struct timing *t = first; t < next; t++) {
            struct short_text ratio = ratio_text(t, first);
            snprintf(text, sizeof text, "%.4g%s%s", t->number[TFLOPS], *ratio.text ? ", " : "",
                     ratio.text);
            chart_bar(&chart, row++, t->number[TFLOPS], colour_of(t, palette), t->text[PATH], text);
        }
        row += gap;
    }
    chart_end(&chart);
}

static void write_table(FILE *page, const struct timing *begin, const struct timing *end) {
    fputs(
        "<details><summary>As a table</summary><div class=\"wide\"><table>\n<tr><th>path<th>M<th>N"
        "<th>K<th>ms<th>TFLOP/s<th>against cuBLASLt\n",
        page);
    for (const struct timing *t = begin, *first = begin; t < end; t++) {
        if (by_shape(first, t)) first = t;
        fputs("<tr><td>", page);
        page_text(page, t->text[PATH]);
        fprintf(page, "<td>%.0f<td>%.0f<td>%.0f<td>%g<td>%g<td>%s\n", t->number[M], t->number[N],
                t->number[K], t->number[MS], t->number[TFLOPS], ratio_text(t, first).text);
    }
    fputs("</table></div></details>\n", page);
}

static void write_timings(FILE *page, const struct timing *first, const struct timing *end) {
    const char *palette[COLOURS] = {0};
    fputs("<p>Shapes are M × N × K, and longer bars are faster. A ratio is to the speed of "
          "<code>cublaslt</code> on the same shape.</p>\n",
          page);
    for (const struct timing *next; first < end; first = next) {
        next = run_end(first, end, by_chart);
        fputs("<h3>", page);
        page_text(page, first->text[KERNEL]);
        fputs(", ", page);
        page_text(page, first->text[DTYPE]);
        fputs("</h3>\n", page);
        write_chart(page, first, next, palette);
        write_table(page, first, next);
    }
}

tsr_status timings_section(FILE *page, char *text, struct error *error) {
    struct csv csv = csv_open(text, titles, COLUMNS);
    timing_list timings = {0};
    tsr_status status = read_timings(&csv, &timings, error);
    if (!status) {
        qsort(timings.at, timings.count, sizeof *timings.at, by_place);
        write_timings(page, timings.at, timings.at + timings.count);
    }
    VEC_FREE(&timings);
    VEC_FREE(&csv.fields);
    return status;
}
