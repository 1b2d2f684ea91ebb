/* The command line of tsr-report. The page is built in memory, so a bad input never leaves a
 * partial page. */
#include <errno.h>
#include <getopt.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "runtime/profile/trace.h"
#include "tools/report/report.h"

enum { LONGEST_INPUT = 16 << 20, EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: tsr-report PROFILE.json [-o PAGE.html] [--roof GFLOPS,GBPS]\n"
    "       tsr-report TIMINGS.csv... [-o PAGE.html]\n"
    "Makes one page that needs no network, and says what limits a profile's run.\n"
    "\n"
    "  -o, --output FILE       where the page goes; by default to standard output\n"
    "      --roof GFLOPS,GBPS  the peak arithmetic and bandwidth of one worker, or of one\n"
    "                          GPU if the run depends on GPUs, for the roofline\n"
    "  -h, --help              this text\n"
    "      --version           the version\n"
    "\n"
    "A profile is what tsr-launch --profile writes. Timings are CSV with the columns\n"
    "kernel,dtype,path,M,N,K,ms,tflops, as bench/gemm writes. A file of - is standard input.\n"
    "Timings are UTF-8 of up to 16 MiB, with commas, semicolons or tabs, and columns in any "
    "order.\n"
    "A profile may have 4096 ranks and 33 million slices, each of which takes about 150 bytes of\n"
    "memory. A file that is cut short gives what it has. Above 150,000 slices the timeline drops\n"
    "points, launch numbers and bytes, and rounds times. Above 2 million it merges short slices.\n"
    "About 250 bytes of a name are kept, and 20,000 pairs of name and source line.\n"
    "\n"
    "A processor is a CPU worker, or a GPU if GPUs ran most points or a tenth of the critical "
    "path.\n"
    "A finding's cost is the share of all processors' time that it leaves idle. Up to three are\n"
    "given, each of which costs at least 15% and a third of what the first does. If there is none\n"
    "and tasks fill under 60% of the time, the costliest is given. Some have thresholds:\n"
    "  a slow rank    its points take 1.25 times the others' median, without each one's longest\n"
    "  uneven pieces  the same, and its pieces are larger to match\n"
    "  bad placement  points queue on a rank with 1.25 times its share, or 45% of a task's bytes\n"
    "                 keep coming from other ranks outside collectives\n"
    "  small tasks    100 calls or more with a median under 50 us, which cost a quarter as much\n"
    "                 again to launch and start\n"
    "  a long delay   ready work was not started for a fifth of the run\n"
    "\n"
    "The critical path goes back from the end of the run to whatever let each thing begin: its "
    "last\n"
    "dependence, its sender, its launch, or the task before it on its thread. A wait is taken to "
    "be\n"
    "ended by the last thing that ended before it, and a NCCL call by the last rank that joined.\n"
    "Idle time is put down to the processor's own copies and launches; then to its next task's\n"
    "data being on its way, or that task being ready; and else to what the critical path was "
    "doing.\n"
    "A delay while a message of 64 KiB or more arrives counts as that transfer.\n"
    "A transfer lasts from when both ends are ready until it has arrived, and is hidden while its\n"
    "receiver runs a task. Above 128 ranks, neighbours share a cell of the chart of traffic.\n"
    "The roofline counts each piece's bytes once, and leaves out a task's first call on a GPU. "
    "The\n"
    "roofs of a T4, A10, L40S, RTX 5090, B200, SXM A100 or SXM H100 are from its data sheet, for\n"
    "dense 16-bit products. For other processors a dashed line shows the run's best task.\n";

struct request {
    char **paths;
    int count;
    struct roof roof;
    FILE *page, *terminal;
};

static tsr_status cannot_read(struct error *error) {
    return error_set(error, TSR_ERROR_FILE, "it cannot be read: %s", strerror(errno));
}

static tsr_status not_text(struct error *error) {
    return error_set(error, TSR_ERROR_FILE, "it is binary or UTF-16: save it as UTF-8 text");
}

static tsr_status open_input(struct input *input, const char *path, struct error *error) {
    input->file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    if (input->file) input->size = fread(input->head, 1, sizeof input->head - 1, input->file);
    if (!input->file || ferror(input->file)) return cannot_read(error);
    if (!strncmp(input->head, "\x1f\x8b", 2))
        return error_set(error, TSR_ERROR_FILE,
                         "it is compressed: use zcat FILE | tsr-report - -o PAGE.html");
    return strlen(input->head) == input->size ? TSR_OK : not_text(error);
}

/* A title above a table may start with a bracket too. */
static bool is_profile(const struct input *input, const char *path) {
    const char *at = input->head + text_mark_size(input->head);
    const char *ending = strrchr(path, '.');
    return at[strspn(at, "[ \t\r\n")] == '{' || (ending && !strcasecmp(ending, ".json"));
}

static tsr_status read_rest(const struct input *input, char *text, struct error *error) {
    memcpy(text, input->head, input->size);
    size_t size = input->size;
    size += fread(text + size, 1, LONGEST_INPUT + 1 - size, input->file);
    if (ferror(input->file)) return cannot_read(error);
    if (size > LONGEST_INPUT) return error_set(error, TSR_ERROR_FILE, "it has over 16 MiB");
    return strlen(text) == size ? TSR_OK : not_text(error);
}

static tsr_status add_timings(const struct request *request, int place, const struct input *input,
                              struct error *error) {
    const char *path = request->paths[place];
    const char *slash = strrchr(path, '/');
    FILE *page = request->page;
    if (request->roof.flops > 0)
        return error_set(error, TSR_ERROR_FILE, "--roof is only for a profile");
    if (place == 0) page_begin(page, "Tessera report", "timings.css");
    fputs("<section>\n<h2>", page);
    page_text(page, slash ? slash + 1 : strcmp(path, "-") ? path : "standard input");
    fputs("</h2>\n", page);

    char *text = memory_zeroed(LONGEST_INPUT + 2, 1);
    tsr_status status = read_rest(input, text, error);
    if (!status) status = timings_section(page, text, error);
    free(text);
    fputs("</section>\n", page);
    if (place == request->count - 1) page_end(page);
    return status;
}

static tsr_status add_input(const struct request *request, int place, const struct input *input,
                            struct error *error) {
    if (!is_profile(input, request->paths[place])) return add_timings(request, place, input, error);
    if (request->count > 1)
        return error_set(error, TSR_ERROR_FILE, "a profile has a page of its own: give it alone");
    return profile_page(request->page, request->terminal, input, request->roof, error);
}

static bool add_file(const struct request *request, int place) {
    const char *path = request->paths[place];
    struct error error;
    struct input input = {0};
    trace_salvage("tsr-report", path, false);
    bool good = !open_input(&input, path, &error) && !add_input(request, place, &input, &error);
    if (!good) fprintf(stderr, "tsr-report: %s: %s\n", path, error.text);
    if (input.file && input.file != stdin) fclose(input.file);
    return good;
}

static bool read_roof(const char *text, struct roof *roof) {
    char *end;
    roof->flops = strtod(text, &end) * 1e9;
    roof->bytes = *end == ',' ? strtod(end + 1, &end) * 1e9 : 0;
    return !*end && roof->flops >= 1 && roof->flops < 1e30 && roof->bytes >= 1 &&
           roof->bytes < 1e30;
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

static int make_page(struct request *request, const char *output) {
    char *html = NULL;
    size_t size = 0;
    request->page = open_memstream(&html, &size);
    request->terminal = output ? stdout : stderr;
    if (!request->page) return refuse("there is no memory for the page");
    bool good = true;
    for (int i = 0; good && i < request->count; i++)
        good = add_file(request, i);
    if (fclose(request->page)) good = !refuse("there is no memory for the page");
    /* On a terminal, print only the findings, and not megabytes of script. */
    if (good && !output && isatty(STDOUT_FILENO))
        fputs("\nFor the page, add -o PAGE.html.\n", stderr);
    else
        good = good && save(output, html, size);
    free(html);
    return !good;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"roof", required_argument, NULL, 'r'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    const char *output = NULL;
    struct request request = {0};
    for (int option; (option = getopt_long(argc, argv, "o:h", options, NULL)) >= 0;) {
        if (option == 'h') return fputs(usage, stdout) < 0;
        if (option == 'v') return puts("tsr-report " TESSERA_VERSION) < 0;
        if (option == 'o')
            output = optarg;
        else if (option != 'r')
            return refuse("see --help");
        else if (!read_roof(optarg, &request.roof))
            return refuse("--roof takes GFLOP/s and GB/s, as in --roof 50,12.5");
    }
    if (optind == argc) return refuse("give at least one file; see --help");
    for (int i = optind; output && i < argc; i++)
        if (same_file(output, argv[i])) return refuse("the page would replace one of its inputs");
    request.paths = argv + optind;
    request.count = argc - optind;
    return make_page(&request, output);
}
