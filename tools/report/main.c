/* The command line of tsr-report. The page is made in memory, so a bad input leaves no half of one.
 */
#include <errno.h>
#include <getopt.h>
#include <sys/stat.h>

#include "tools/report/report.h"

enum { LONGEST_INPUT = 16 << 20, EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: tsr-report [-o PAGE.html] FILE...\n"
    "Makes one self-contained page of charts, on standard output unless -o is given.\n"
    "\n"
    "Each file is CSV with the columns kernel,dtype,path,M,N,K,ms,tflops, as bench/gemm writes "
    "it.\n"
    "A file of - is standard input.\n";

static tsr_status read_input(const char *path, char *text, struct error *error) {
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    size_t size = file ? fread(text, 1, LONGEST_INPUT + 1, file) : 0;
    int code = !file || ferror(file) ? errno : 0;
    if (file && file != stdin) fclose(file);
    if (code) return error_set(error, TSR_ERROR_FILE, "it cannot be read: %s", strerror(code));
    if (size > LONGEST_INPUT) return error_set(error, TSR_ERROR_FILE, "it has over 16 MiB");
    if (strlen(text) == size) return TSR_OK;
    return error_set(error, TSR_ERROR_FILE, "it is binary or UTF-16: save it as UTF-8 text");
}

static bool add_section(FILE *page, const char *path) {
    const char *slash = strrchr(path, '/');
    fputs("<section>\n<h2>", page);
    page_text(page, slash ? slash + 1 : strcmp(path, "-") ? path : "standard input");
    fputs("</h2>\n", page);

    struct error error;
    char *text = memory_zeroed(LONGEST_INPUT + 2, 1);
    bool good = !read_input(path, text, &error) && !timings_section(page, text, &error);
    if (!good) fprintf(stderr, "tsr-report: %s: %s\n", path, error.text);
    free(text);
    fputs("</section>\n", page);
    return good;
}

static bool same_file(const char *first, const char *second) {
    struct stat x;
    struct stat y;
    return !stat(first, &x) && !stat(second, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static bool save(const char *path, const char *html, size_t size) {
    FILE *file = path ? fopen(path, "wb") : stdout;
    bool written = file && fwrite(html, 1, size, file) == size;
    if (file && fclose(file)) written = false;
    if (!written)
        fprintf(stderr, "tsr-report: cannot write %s: %s\n", path ? path : "the page",
                strerror(errno));
    return written;
}

static int refuse(const char *why) {
    fprintf(stderr, "tsr-report: %s\n", why);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'}, {"help", no_argument, NULL, 'h'}, {0}};
    const char *output = NULL;
    for (int option; (option = getopt_long(argc, argv, "o:h", options, NULL)) >= 0;) {
        if (option == 'h') return fputs(usage, stdout) < 0;
        if (option != 'o') return refuse("see --help");
        output = optarg;
    }
    if (optind == argc) return refuse("give at least one file; see --help");
    for (int i = optind; output && i < argc; i++)
        if (same_file(output, argv[i])) return refuse("the page would replace one of its inputs");

    char *html = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&html, &size);
    if (!page) return refuse("there is no memory for the page");
    page_begin(page, "Tessera report");
    bool good = true;
    for (int i = optind; good && i < argc; i++)
        good = add_section(page, argv[i]);
    page_end(page);
    if (fclose(page)) good = !refuse("there is no memory for the page");
    good = good && save(output, html, size);
    free(html);
    return !good;
}
