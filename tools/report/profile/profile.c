/* A profile's page. Its opening sentences are plain HTML; the script draws the rest from data. */
#include "tools/report/profile/analysis.h"

static void write_finding(FILE *page, const struct run *run, const struct finding *finding) {
    fprintf(page, "<div class=\"finding%s\"", finding->share > 0 ? "" : " healthy");
    if (finding->end > finding->start)
        fprintf(page, " data-start=\"%lld\" data-end=\"%lld\"",
                (long long)(finding->start - run->start), (long long)(finding->end - run->start));
    fputs("><p><b>", page);
    page_text(page, finding->title);
    fputs(".</b> ", page);
    page_text(page, finding->text);
    fputs("</p><p class=\"advice\">", page);
    page_text(page, finding->advice);
    fputs("</p></div>\n", page);
}

static void write_opening(FILE *page, const struct analysis *analysis) {
    fputs("<section id=\"opening\">\n<p class=\"summary\">", page);
    page_text(page, analysis->summary);
    fputs("</p>\n", page);
    VEC_EACH(finding, &analysis->findings)
        write_finding(page, analysis->run, finding);
    VEC_EACH(caveat, &analysis->caveats) {
        fputs("<p class=\"caveat\">", page);
        page_text(page, *caveat);
        fputs("</p>\n", page);
    }
    fputs("</section>\n<noscript><p>The charts need JavaScript.</p></noscript>\n", page);
}

static void print_opening(FILE *terminal, const struct analysis *analysis) {
    fprintf(terminal, "%s\n", analysis->summary);
    VEC_EACH(finding, &analysis->findings)
        fprintf(terminal, "\n%s. %s\nTry: %s\n", finding->title, finding->text, finding->advice);
    VEC_EACH(caveat, &analysis->caveats)
        fprintf(terminal, "\nNote: %s\n", *caveat);
}

static void write_page(FILE *page, const struct analysis *analysis, struct roof roof) {
    static const char *const scripts[] = {"common.js", "spans.js",    "paint.js",    "timeline.js",
                                          "time.js",   "movement.js", "roofline.js", "main.js"};
    const char *program = analysis->run->program;
    page_begin(page, program ? program : "Tessera profile", "profile.css");
    write_opening(page, analysis);
    fputs("<script type=\"application/json\" id=\"data\">\n", page);
    data_write(page, analysis, roof);
    fputs("\n</script>\n<script>\n", page);
    for (size_t s = 0; s < COUNT_OF(scripts); s++)
        page_include(page, scripts[s]);
    fputs("</script>\n", page);
    page_end(page);
}

tsr_status profile_page(FILE *page, FILE *terminal, const struct input *input, struct roof roof,
                        struct error *error) {
    struct run run;
    tsr_status status = run_read(&run, input->file, input->head, input->size, error);
    if (!status) {
        struct analysis analysis;
        run_join(&run);
        analysis_make(&analysis, &run);
        write_page(page, &analysis, roof);
        print_opening(terminal, &analysis);
        analysis_free(&analysis);
    }
    run_free(&run);
    return status;
}
