/* Fuzzes the readers of hostfiles, --hosts and Slurm's variables. Whatever they accept must be safe
 * to give to ssh, and every rank must get one host. */
#include "tests/fuzz/fuzz.h"
#include "tools/launch/hosts.h"

void fuzz_make_seeds(void) {
    static const char *const seeds[] = {
        "\xef\xbb\xbf# rack\r\na\r\n\r\nb:4 # big\r\nme@c.org slots = 2 max_slots=4\r\n",
        "r[1-2]n[08-10,3]:2,[fd00::1]:4,fe80::1%eth0",
        "a 2 b 4\nc 2 all.q@c UNDEFINED\n^b // x\n/* y\n*/ d cpu=0 user-name=me cores=4\n",
        "n[1-3],gpu7|2(x3),1",
        "\xff\xfe\x61\x01",
    };
    for (size_t s = 0; s < COUNT_OF(seeds); s++)
        fuzz_add_seed(seeds[s], strlen(seeds[s]));
}

static void check(struct hosts *hosts, tsr_status status, int rank_count) {
    struct error error;
    int64_t room = hosts_capacity(hosts);
    if (!status && hosts_assign_ranks(hosts, rank_count, &error)) {
        FUZZ_CHECK(room > 0 && room < rank_count);
    } else if (!status) {
        int next = 0;
        VEC_EACH(host, &hosts->list) {
            FUZZ_CHECK(*host->name && *host->name != '-' && !strpbrk(host->name, " \t\n'\"$;`\\/"));
            FUZZ_CHECK(strlen(host->name) <= LONGEST_HOST_NAME);
            FUZZ_CHECK(host->first_rank == next && host->rank_count > 0);
            FUZZ_CHECK(host->shares || host->rank_count <= host->slots);
            next += host->rank_count;
        }
        FUZZ_CHECK(next == rank_count);
    }
    hosts_free(hosts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct error error;
    int rank_count = 1 + (int)(size * size % 97);
    struct hosts file = {0};
    check(&file, hosts_parse_file(&file, (const char *)data, size, &error), rank_count);

    char *text = memcpy(NEW_ARRAY(char, size + 1), data, size);
    char *tasks = text;
    const char *nodes = strsep(&tasks, "|");
    struct hosts list = {0};
    check(&list,
          tasks ? hosts_parse_slurm(&list, nodes, tasks, &error)
                : hosts_parse_list(&list, nodes, &error),
          rank_count);
    free(text);
    return 0;
}
