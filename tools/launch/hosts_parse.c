/* Reading lists of hosts. A name goes to ssh as an argument, so it may hold only what host names,
 * addresses and user names do, and never looks like an option. */
#include "tools/launch/hosts.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <strings.h>

enum { MAX_RANGES = 8 };               /* in one name */
enum { NO_COUNT = -1, EXCLUDED = -2 }; /* in place of a number of slots */
#define BLANKS " \t\f\v"

/* ---- Names ---- */

/* Steps past up to nine digits. Returns -1 if there are none, or more. */
static int read_number(const char **at) {
    size_t digits = strspn(*at, "0123456789");
    int number = digits && digits < 10 ? (int)strtol(*at, NULL, 10) : -1;
    *at += digits;
    return number;
}

static bool is_ipv6(const char *name) {
    const char *user = strchr(name, '@');
    const char *start = user ? user + 1 : name;
    char address[LONGEST_HOST_NAME + 1];
    snprintf(address, sizeof address, "%.*s", (int)strcspn(start, "%"), start);
    return inet_pton(AF_INET6, address, &(struct in6_addr){0}) == 1;
}

static tsr_status add_name(struct hosts *hosts, const char *name, int slots, struct error *error) {
    if (strlen(name) > LONGEST_HOST_NAME)
        return error_set(error, TSR_ERROR_ARGUMENT, "\"%.40s...\" is too long for a host's name",
                         name);
    bool good = (isalnum((unsigned char)*name) || *name == '_' || *name == ':') &&
                (!strchr(name, ':') || is_ipv6(name));
    for (const char *at = name; *at; at++)
        good &= isalnum((unsigned char)*at) || strchr("._-@:%", *at);
    if (!good) return error_set(error, TSR_ERROR_ARGUMENT, "\"%s\" is not a host's name", name);
    if (hosts->names_seen == MAX_HOSTS)
        return error_set(error, TSR_ERROR_ARGUMENT, "more than %d hosts are named", MAX_HOSTS);
    if (slots == EXCLUDED)
        hosts_exclude(hosts, name);
    else
        hosts_add(hosts, name, (int)max64(slots, 0), slots == NO_COUNT);
    return TSR_OK;
}

/* Adds each name that a pattern such as "r[1-2]n[08-11,15]" stands for. */
static tsr_status expand(struct hosts *hosts, const char *pattern, int slots, struct error *error) {
    const char *open = strchr(pattern, '[');
    const char *close = open ? strchr(open, ']') : NULL;
    if (!close) return add_name(hosts, pattern, slots, error);

    for (const char *at = open; at < close;) {
        const char *start = ++at;
        int first = read_number(&at);
        int width = (int)(at - start);
        int last = first;
        if (*at == '-') {
            at++;
            last = read_number(&at);
        }
        if (first < 0 || last < first || (*at != ',' && at != close))
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "\"%s\" has a wrong range; write it as node[01-04,09]", pattern);
        for (int number = first; number <= last; number++) {
            char *name = memory_format("%.*s%0*d%s", (int)(open - pattern), pattern, width, number,
                                       close + 1);
            tsr_status status = expand(hosts, name, slots, error);
            free(name);
            if (status) return status;
        }
    }
    return TSR_OK;
}

static tsr_status read_slots(const char *text, int least, int *slots, struct error *error) {
    const char *at = text;
    *slots = read_number(&at);
    if (!*at && *slots >= least && *slots <= MAX_SLOTS) return TSR_OK;
    return error_set(error, TSR_ERROR_ARGUMENT, "\"%.40s\" is not a number of slots from %d to %d",
                     text, least, MAX_SLOTS);
}

/* Parses "host" or "host:4". `slots` is NO_COUNT unless a count was given separately. */
static tsr_status add_entry(struct hosts *hosts, char *entry, int slots, struct error *error) {
    int ranges = 0;
    for (const char *at = entry; *at; at++)
        ranges += *at == '[';
    if (ranges > MAX_RANGES)
        return error_set(error, TSR_ERROR_ARGUMENT, "\"%.40s\" has more than %d ranges", entry,
                         MAX_RANGES);

    char *colon = strrchr(entry, ':');
    if (colon && !strchr(colon, ']') && (colon == strchr(entry, ':') || colon[-1] == ']')) {
        if (slots != NO_COUNT)
            return error_set(error, TSR_ERROR_ARGUMENT, "\"%s\" is given slots twice", entry);
        if (read_slots(colon + 1, 1, &slots, error)) return error->status;
        *colon = '\0';
    }
    char *user_end = strrchr(entry, '@');
    char *address = user_end ? user_end + 1 : entry;
    size_t length = strlen(address);
    if (address[0] != '[' || address[length - 1] != ']' || !strchr(address, ':'))
        return expand(hosts, entry, slots, error);
    memmove(address, address + 1, length - 2);
    address[length - 2] = '\0';
    return add_name(hosts, entry, slots, error);
}

/* ---- Lists ---- */

/* Cuts off the next entry, at a comma or a blank outside brackets. */
static char *next_entry(char **rest) {
    char *entry = *rest + strspn(*rest, "," BLANKS "\r\n");
    char *at = entry;
    for (bool inside = false; *at && (inside || !strchr("," BLANKS "\r\n", *at)); at++)
        inside = *at == '[' || (inside && *at != ']');
    *rest = *at ? at + 1 : at;
    *at = '\0';
    return *entry ? entry : NULL;
}

tsr_status hosts_parse_list(struct hosts *hosts, const char *text, struct error *error) {
    char *copy = memory_string(text);
    char *rest = copy;
    int before = hosts->names_seen;
    tsr_status status = TSR_OK;
    for (char *entry; !status && (entry = next_entry(&rest));)
        status = add_entry(hosts, entry, NO_COUNT, error);
    free(copy);
    if (status || hosts->names_seen > before) return status;
    return error_set(error, TSR_ERROR_ARGUMENT, "it names no host");
}

/* Reads one item of "2(x3),1". */
static bool read_tasks(const char **at, int *tasks, int *repeats) {
    *tasks = read_number(at);
    *repeats = 1;
    if (!strncmp(*at, "(x", 2)) {
        *at += 2;
        *repeats = read_number(at);
        if (**at != ')') return false;
        ++*at;
    }
    if (**at && **at != ',') return false;
    *at += **at == ',';
    return *tasks >= 0 && *tasks <= MAX_SLOTS && *repeats > 0;
}

tsr_status hosts_parse_slurm(struct hosts *hosts, const char *nodes, const char *tasks,
                             struct error *error) {
    if (hosts_parse_list(hosts, nodes, error)) return error_prefix(error, "SLURM_JOB_NODELIST: ");
    if (!tasks || !*tasks) return TSR_OK;

    size_t next = 0;
    const char *at = tasks;
    bool good = true;
    for (int count, repeats; good && *at;) {
        good = read_tasks(&at, &count, &repeats) && (size_t)repeats <= hosts->list.count - next;
        for (int r = 0; good && r < repeats; r++)
            hosts->list.at[next++].shares = count;
    }
    /* A step may have fewer nodes than its job, and then its tasks say nothing about the job's. */
    if (good && next < hosts->list.count)
        VEC_EACH(host, &hosts->list)
            host->shares = 1;
    if (good && hosts_capacity(hosts)) return TSR_OK;
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "SLURM_TASKS_PER_NODE is \"%.200s\", which does not fit the %zu node%s of "
                     "SLURM_JOB_NODELIST",
                     tasks, hosts->list.count, plural(hosts->list.count));
}

/* ---- Files ---- */

/* Takes out the blanks around each = and : */
static void close_up(char *line) {
    char *to = line;
    for (const char *at = line; *at;) {
        size_t blanks = strspn(at, BLANKS);
        bool joins =
            (at[blanks] && strchr("=:", at[blanks])) || (to > line && strchr("=:", to[-1]));
        if (!blanks)
            *to++ = *at++;
        else if (!joins)
            *to++ = ' ';
        at += blanks;
    }
    *to = '\0';
}

static bool is_number(const char *word) {
    return !word[strspn(word, "0123456789")];
}

static tsr_status refuse_word(const char *word, struct error *error) {
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "\"%.40s\" is unexpected; write host, host:4, host 4 or host slots=4", word);
}

enum keyword { KEY_UNKNOWN, KEY_SLOTS, KEY_MAX_SLOTS, KEY_USER, KEY_PORT, KEY_IGNORED };

/* Open MPI's keywords, in which - and _ are equivalent. Those that describe a host's cores are
 * ignored, because the agent detects the topology. */
static enum keyword keyword_of(const char *word) {
    static const char *const names[] = {
        [KEY_SLOTS] = " slots cpu count ",
        [KEY_MAX_SLOTS] = " max_slots slots_max max_cpu cpu_max max_count count_max ",
        [KEY_USER] = " username user_name ",
        [KEY_PORT] = " port ",
        [KEY_IGNORED] = " boards sockets sockets_per_board cores cores_per_socket "};
    char key[32];
    snprintf(key, sizeof key, " %.*s ", (int)min64((int64_t)strcspn(word, "="), 24), word);
    for (char *dash; (dash = strchr(key, '-'));)
        *dash = '_';
    for (enum keyword k = KEY_SLOTS; k < COUNT_OF(names); k++)
        if (strcasestr(names[k], key)) return k;
    return KEY_UNKNOWN;
}

/* Parses "host slots=4 max_slots=8 username=me". max_slots is used if slots is not given. */
static tsr_status parse_keywords(struct hosts *hosts, char **words, size_t count,
                                 struct error *error) {
    int slots = NO_COUNT;
    int most = NO_COUNT;
    const char *user = NULL;
    for (size_t w = 1; w < count; w++) {
        const char *equals = strchr(words[w], '=');
        enum keyword key = equals ? keyword_of(words[w]) : KEY_UNKNOWN;
        int *number = key == KEY_SLOTS ? &slots : key == KEY_MAX_SLOTS ? &most : NULL;
        if (!key || (number && *number != NO_COUNT) || (key == KEY_USER && strchr(*words, '@')))
            return refuse_word(words[w], error);
        if (key == KEY_PORT)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "\"%.40s\" cannot be used here; give the port in ~/.ssh/config, or "
                             "as --rsh 'ssh -p PORT'",
                             words[w]);
        if (key == KEY_USER) user = equals + 1;
        if (number && read_slots(equals + 1, 0, number, error)) return error->status;
    }
    char *entry = memory_format("%s%s%s", user ? user : "", user ? "@" : "", *words);
    tsr_status status = add_entry(hosts, entry, slots != NO_COUNT ? slots : most, error);
    free(entry);
    return status;
}

/* Grid Engine's "host 4 queue@host binding", whose binding is a word or a list of cores. */
static bool is_grid_engines(char **words, size_t count) {
    if (count == 3) return strchr(words[2], '@');
    return count == 4 && (!strcmp(words[3], "UNDEFINED") || !strcmp(words[3], "<NULL>") ||
                          (strchr(words[2], '@') && !is_number(words[3])));
}

/* LSF's "host 4", or "a 4 b 4" as in LSB_MCPU_HOSTS. */
static tsr_status parse_pairs(struct hosts *hosts, char **words, size_t count,
                              struct error *error) {
    for (size_t w = 0; w < count; w += 2) {
        int slots;
        if (w + 1 == count || (w && is_number(words[w]))) return refuse_word(words[w], error);
        if (read_slots(words[w + 1], 0, &slots, error) || add_entry(hosts, words[w], slots, error))
            return error->status;
    }
    return TSR_OK;
}

static tsr_status parse_words(struct hosts *hosts, char **words, size_t count,
                              struct error *error) {
    if (**words == '^') return add_entry(hosts, *words + 1, EXCLUDED, error);
    if (count == 1 || !is_number(words[1])) return parse_keywords(hosts, words, count, error);
    return parse_pairs(hosts, words, is_grid_engines(words, count) ? 2 : count, error);
}

static tsr_status parse_line(struct hosts *hosts, char *line, struct error *error) {
    close_up(line);
    VEC(char *) words = {0};
    char *rest;
    for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        VEC_PUSH(&words, word);
    tsr_status status = words.count ? parse_words(hosts, words.at, words.count, error) : TSR_OK;
    VEC_FREE(&words);
    return status;
}

/* As UTF-8 with a zero at its end, or NULL if it is not text. Windows may save it as UTF-16. */
static char *decode(const char *bytes, size_t size) {
    size_t room = 2 * size;
    char *text = NEW_ARRAY(char, room + 1);
    char *end = text;
    bool good = true;
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        good = (intptr_t)converter != -1 && !iconv(converter, (char **)&bytes, &size, &end, &room);
        if ((intptr_t)converter != -1) iconv_close(converter);
    } else if (size) {
        end = mempcpy(text, bytes, size);
    }
    if (good && text + strlen(text) == end) return text;
    free(text);
    return NULL;
}

/* Byte order marks, also where files were joined, no-break spaces, and DOS's end of file. */
static void blank_invisibles(char *text) {
    static const char *const invisibles[] = {"\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b", "\x1a"};
    for (char *at = text; *at; at++)
        for (size_t i = 0; i < COUNT_OF(invisibles); i++)
            if (*at == *invisibles[i] && !strncmp(at, invisibles[i], strlen(invisibles[i])))
                memset(at, ' ', strlen(invisibles[i]));
}

/* Open MPI accepts both kinds of C comment as well as #. Line ends are kept, so that lines keep
 * their numbers. An unterminated comment is kept too, and is refused later. */
static void blank_comments(char *text) {
    for (char *at = text; *at;) {
        char *end = at;
        if (*at == '#' || !strncmp(at, "//", 2)) end = at + strcspn(at, "\r\n");
        if (!strncmp(at, "/*", 2)) {
            if (!(end = strstr(at + 2, "*/"))) return;
            end += 2;
        }
        if (end == at) at++;
        for (; at < end; at++)
            if (*at != '\r' && *at != '\n') *at = ' ';
    }
}

tsr_status hosts_parse_file(struct hosts *hosts, const char *bytes, size_t size,
                            struct error *error) {
    char *text = decode(bytes, size);
    if (!text) return error_set(error, TSR_ERROR_ARGUMENT, "1: this is not a text file");
    blank_invisibles(text);
    blank_comments(text);

    int before = hosts->names_seen;
    tsr_status status = TSR_OK;
    int number = 0;
    for (char *line = text; !status && *line;) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        number++;
        if (parse_line(hosts, line, error)) status = error_prefix(error, "%d: ", number);
        line = next;
    }
    free(text);
    if (status || (hosts->names_seen > before && hosts_capacity(hosts))) return status;
    return error_set(error, TSR_ERROR_ARGUMENT, "%d: the file ends, and has named no host%s",
                     number ? number : 1, hosts->names_seen > before ? " that has a slot" : "");
}

tsr_status hosts_read_file(struct hosts *hosts, const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    char *bytes = memory_resize(NULL, MAX_HOSTFILE_BYTES + 1, 1);
    size_t size = file ? fread(bytes, 1, MAX_HOSTFILE_BYTES + 1, file) : 0;
    tsr_status status = TSR_OK;
    if (!file || ferror(file))
        status = error_set(error, TSR_ERROR_FILE, "cannot read the hostfile \"%s\": %s", path,
                           strerror(errno));
    else if (size > MAX_HOSTFILE_BYTES)
        status = error_set(error, TSR_ERROR_FILE, "the hostfile \"%s\" is over %d MiB", path,
                           MAX_HOSTFILE_BYTES >> 20);
    else if (hosts_parse_file(hosts, bytes, size, error))
        status = error_prefix(error, "%s:", path);
    if (file) fclose(file);
    free(bytes);
    return status;
}
