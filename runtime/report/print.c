/* The text of --explain. explain.c says what the report holds. */
#include "runtime/report/report.h"

#include <stdbool.h>

struct figure bytes_figure(double bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct figure out;
    int unit = -1;
    for (; bytes >= 1024 && unit < 5; unit++)
        bytes /= 1024;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit >= 0, bytes, unit < 0 ? "B" : units[unit]);
    return out;
}

static struct figure seconds_figure(double seconds) {
    struct figure out;
    if (seconds < 1e-3)
        snprintf(out.text, sizeof out.text, "%.1f us", seconds * 1e6);
    else if (seconds < 1)
        snprintf(out.text, sizeof out.text, "%.1f ms", seconds * 1e3);
    else
        snprintf(out.text, sizeof out.text, "%.1f s", seconds);
    return out;
}

static long long count_of(const json_t *object, const char *key) {
    return (long long)json_number_value(json_object_get(object, key));
}

static void print_links(FILE *out, const char *indent, json_t *links) {
    const char *name;
    json_t *link;
    json_object_foreach(links, name, link) {
        long long messages = count_of(link, "messages");
        fprintf(out, "%s%-24s %10s in %lld message%s\n", indent, name,
                bytes_figure((double)count_of(link, "bytes")).text, messages, plural(messages));
    }
}

static void print_transfer(FILE *out, const char *what, json_t *transfer) {
    static const char indent[] = "               ";
    const char *how = json_string_value(json_object_get(transfer, "how"));
    const json_t *seconds = json_object_get(transfer, "estimated_seconds");
    fprintf(out, "  %-10s %s\n", how ? "collective" : "transfer", what);
    if (how) fprintf(out, "%s%s\n", indent, how);
    print_links(out, indent, json_object_get(transfer, "links"));
    if (seconds)
        fprintf(out, "%sestimate: %s of sending on the busiest rank\n", indent,
                seconds_figure(json_real_value(seconds)).text);
}

static void print_launch(FILE *out, const char *where, json_t *launch) {
    const char *key;
    json_t *value;
    long long times = count_of(launch, "times");
    fprintf(out, "\n%s", where);
    if (times > 1) fprintf(out, ", %lld times", times);
    fputc('\n', out);
    json_object_foreach(json_object_get(launch, "placements"), key, value) {
        fprintf(out, "  %-10s %s\n", "placement", key);
        if (json_string_length(value)) fprintf(out, "%15s%s\n", "", json_string_value(value));
    }
    json_object_foreach(json_object_get(launch, "variants"), key, value) {
        long long points = json_integer_value(value);
        fprintf(out, "  %-10s %s: %lld point%s\n", "variant", key, points, plural(points));
    }
    json_object_foreach(json_object_get(launch, "transfers"), key, value) {
        print_transfer(out, key, value);
    }
}

void report_print_launches(FILE *out, json_t *launches) {
    json_t *totals = json_object();
    const char *where;
    json_t *launch;
    json_object_foreach(launches, where, launch) {
        const char *what;
        json_t *transfer;
        print_launch(out, where, launch);
        json_object_foreach(json_object_get(launch, "transfers"), what, transfer) {
            report_merge(totals, json_object_get(transfer, "links"));
        }
    }
    fputs(json_object_size(totals) ? "\nSent on each class of link\n" : "\nNothing is sent.\n",
          out);
    print_links(out, "  ", totals);
    if (json_object_size(totals))
        fputs("Estimates come from the links' nominal speed and latency. Nothing was timed.\n",
              out);
    json_decref(totals);
}
