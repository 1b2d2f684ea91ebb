/* A job's list of hosts, and the assignment of ranks to them. */
#include "tools/launch/hosts.h"

static struct host *find_or_add(struct hosts *hosts, const char *name) {
    struct digest key = digest_bytes(DIGEST_EMPTY, name, strlen(name));
    size_t *number = table_find(&hosts->numbers, key);
    if (!number) {
        number = memory_clone(&hosts->list.count, sizeof *number);
        table_insert(&hosts->numbers, key, number);
        VEC_PUSH(&hosts->list, (struct host){.name = memory_string(name)});
    }
    hosts->names_seen++;
    return &hosts->list.at[*number];
}

void hosts_add(struct hosts *hosts, const char *name, int slots, int shares) {
    struct host *host = find_or_add(hosts, name);
    if (host->is_excluded) return;
    host->slots = (int)min64(MAX_SLOTS, host->slots + slots);
    host->shares = (int)min64(MAX_SLOTS, host->shares + shares);
}

void hosts_exclude(struct hosts *hosts, const char *name) {
    struct host *host = find_or_add(hosts, name);
    host->is_excluded = true;
    host->slots = host->shares = 0;
}

void hosts_free(struct hosts *hosts) {
    VEC_EACH(host, &hosts->list)
        free(host->name);
    VEC_FREE(&hosts->list);
    table_clear(&hosts->numbers, table_free_value, NULL);
}

int64_t hosts_capacity(const struct hosts *hosts) {
    int64_t room = 0;
    VEC_EACH(host, &hosts->list)
        room += host->slots + host->shares;
    return room;
}

tsr_status hosts_assign_ranks(struct hosts *hosts, int rank_count, struct error *error) {
    int left = rank_count;
    int64_t shares = 0;
    VEC_EACH(host, &hosts->list) {
        host->rank_count = (int)min64(left, host->slots);
        left -= host->rank_count;
        shares += host->shares;
    }
    if (left && !shares)
        return error_set(error, TSR_ERROR_ARGUMENT, "-n is %d, but the hosts have only %d slot%s",
                         rank_count, rank_count - left, plural(rank_count - left));

    /* Each host gets its share rounded down, and the first hosts get one more each. */
    int odd = left;
    VEC_EACH(host, &hosts->list) {
        int part = shares ? (int)((int64_t)left * host->shares / shares) : 0;
        host->rank_count += part;
        odd -= part;
    }
    size_t kept = 0;
    int next = 0;
    VEC_EACH(host, &hosts->list) {
        bool gets_odd = odd && shares && (int64_t)left * host->shares % shares;
        host->rank_count += gets_odd;
        odd -= gets_odd;
        host->first_rank = next;
        next += host->rank_count;
        if (host->rank_count)
            hosts->list.at[kept++] = *host;
        else
            free(host->name);
    }
    hosts->list.count = kept;
    return TSR_OK;
}
