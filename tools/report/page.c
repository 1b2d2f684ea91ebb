/* A page's frame and its text, and the charts of timings, which are inline SVG. */
#include <math.h>
#include <tsr_code.h>

#include "base/text.h"
#include "tools/report/report.h"

enum { WIDTH = 960, LEFT = 180, BARS = 560, TOP = 40, ROW = 18, LONGEST_NAME = 16 };

/* The files of web/, which the build has put into the program. */
extern const tsr_include web_files[];

/* A byte that is not UTF-8 is written as a character reference. Browsers read that as Windows-1252,
 * which is its most likely encoding. */
static void write_characters(FILE *page, const char *text, size_t most) {
    const unsigned char *at = (const unsigned char *)text;
    for (; *at && most; most--) {
        int length = text_character_size((const char *)at);
        if (*at < ' ')
            fputc(' ', page);
        else if (!length || strchr("<>&\"'", *at))
            fprintf(page, "&#%d;", *at);
        else
            fwrite(at, 1, (size_t)length, page);
        at += length ? length : 1;
    }
    if (*at) fputs("…", page);
}

void page_text(FILE *page, const char *text) {
    write_characters(page, text, SIZE_MAX);
}

void page_include(FILE *page, const char *name) {
    for (const tsr_include *file = web_files; file->name; file++)
        if (!strcmp(file->name, name)) fputs(file->text, page);
}

void page_begin(FILE *page, const char *title, const char *style) {
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>",
          page);
    page_text(page, title);
    fputs("</title>\n<style>\n", page);
    page_include(page, style);
    fputs("</style>\n</head>\n<body>\n<h1>", page);
    page_text(page, title);
    fputs("</h1>\n", page);
}

void page_end(FILE *page) {
    fputs("</body>\n</html>\n", page);
}

/* Returns a tick spacing of 1, 2 or 5 times a power of ten, such that 4 to 10 ticks cover
 * `most`. */
static double tick_for(double most) {
    double power = pow(10, floor(log10(most)));
    return most <= 2 * power ? power / 5 : most <= 5 * power ? power / 2 : power;
}

struct chart chart_begin(FILE *page, double rows, double most, const char *unit) {
    double tick = tick_for(most > 1e-9 ? most : 1e-9);
    int ticks = (int)fmax(ceil(most / tick), 1);
    double height = TOP + rows * ROW;
    fprintf(page,
            "<div class=\"wide\"><svg viewBox=\"0 0 %d %.0f\" role=\"img\" aria-label=\"%s\">\n"
            "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n",
            WIDTH, height, unit, LEFT - 16, TOP - 12, unit);
    for (int i = 0; i <= ticks; i++) {
        int x = LEFT + BARS * i / ticks;
        fprintf(page,
                "<line x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"%.0f\"/>"
                "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%g</text>\n",
                x, x, TOP - 6, height, x, TOP - 12, i * tick);
    }
    return (struct chart){page, ticks * tick};
}

void chart_label(const struct chart *chart, double row, const char *text) {
    fprintf(chart->page, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">", LEFT - 8,
            TOP + row * ROW + 12);
    page_text(chart->page, text);
    fputs("</text>\n", chart->page);
}

void chart_bar(const struct chart *chart, double row, double value, int colour, const char *name,
               const char *note) {
    double width = BARS * value / chart->end;
    double y = TOP + row * ROW;
    fprintf(chart->page,
            "<rect class=\"c%d\" x=\"%d\" y=\"%.1f\" width=\"%.1f\" height=\"%d\"/>"
            "<text x=\"%.1f\" y=\"%.1f\">",
            colour, LEFT, y, width, ROW - 2, LEFT + width + 6, y + 12);
    write_characters(chart->page, name, LONGEST_NAME);
    fputc(' ', chart->page);
    page_text(chart->page, note);
    fputs("</text>\n", chart->page);
}

void chart_end(const struct chart *chart) {
    fputs("</svg></div>\n", chart->page);
}
