/* Figures and names, as they stand in a sentence. */
#include "tools/report/profile/findings.h"

char *sentence(const char *format, ...) {
    char text[8 * sizeof(struct phrase)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (*text >= 'a' && *text <= 'z') *text = (char)(*text - 'a' + 'A');
    return memory_string(text);
}

struct phrase phrase(const char *format, ...) {
    struct phrase out;
    va_list args;
    va_start(args, format);
    vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

static struct phrase in_units(double value, const char *const *units, size_t count) {
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < count; unit++)
        value /= 1000;
    return phrase("%.*f %s",
                  !unit || value >= 99.95 ? 0
                  : value >= 9.995        ? 1
                                          : 2,
                  value, units[unit]);
}

struct phrase in_time(double nanoseconds) {
    static const char *const units[] = {"ns", "µs", "ms", "s"};
    return in_units(nanoseconds, units, COUNT_OF(units));
}

struct phrase in_bytes(double bytes) {
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    return in_units(bytes, units, COUNT_OF(units));
}

struct phrase in_percent(double share) {
    return share > 0 && share < 0.005 ? phrase("under 1%%") : phrase("%.0f%%", 100 * share);
}

struct phrase counted(double count, const char *noun) {
    struct phrase plain = phrase("%.0f", count);
    char grouped[64] = "";
    size_t length = strnlen(plain.text, 40);
    for (size_t i = 0, size = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0) grouped[size++] = ',';
        grouped[size++] = plain.text[i];
    }
    return phrase("%s %s%s", grouped, noun,
                  !strcmp(grouped, "1")           ? ""
                  : noun[strlen(noun) - 1] == 'h' ? "es"
                                                  : "s");
}

struct phrase rank_name(const struct run *run, int rank) {
    const char *host = run->ranks[rank].host;
    for (int r = 0; host && r < run->rank_count; r++)
        if (run->ranks[r].host && strcmp(run->ranks[r].host, host) != 0)
            return phrase("rank %d on %s", rank, host);
    return phrase("rank %d", rank);
}

struct phrase label_name(const struct run *run, uint32_t index) {
    const struct label *label = run->labels.at[index];
    return *label->site ? phrase("\"%s\" (%s)", label->name, label->site)
                        : phrase("\"%s\"", label->name);
}
