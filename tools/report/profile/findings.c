/* From accounts to what limits the run. Each account's lost time goes to the limit that explains
 * it, and a limit is named only if it costs enough that mending it would show. */
#include "tools/report/profile/findings.h"

#include <math.h>

static const double least_share = 0.15;       /* of the processors' time */
static const double least_of_worst = 1.0 / 3; /* of what the worst limit costs */
static const double unusual = 1.25;           /* times the other ranks' time, bytes or points */
static const double small_ns = 50e3;
static const double far_share = 0.45; /* of a task's bytes: no halo is so large */

enum { MOST_FINDINGS = 3 };

struct inquiry {
    const struct analysis *analysis;
    const struct run *run;
    struct site *sites; /* by the launch's label, and then one for no label */
    VEC(struct evidence) evidence[LIMITS];
};

static struct site *site_of(const struct inquiry *inquiry, const struct account *account) {
    const struct run *run = inquiry->run;
    return &inquiry->sites[account->label == NONE ? run->labels.count
                                                  : run->labels.at[account->label]->origin];
}

static void count_launches(struct inquiry *inquiry) {
    const struct run *run = inquiry->run;
    int ranks = 0;
    for (int r = 0; r < run->rank_count; r++)
        ranks += inquiry->analysis->loads[r].processors > 0;
    VEC_EACH(slice, &run->slices)
        if (slice->category == LAUNCH && slice->start < run->end &&
            inquiry->analysis->loads[slice_rank(run, slice)].processors)
            inquiry->sites[slice->label].launches += 1.0 / ranks;
}

/* Handing data to the network, and waking a worker when it has come, are costs of moving it. */
static bool is_moving(const struct inquiry *inquiry, const struct account *account) {
    return account->cause == BY_TRANSFER ||
           (account->cause == BY_DELAY && !account->is_stall &&
            is_transfer(inquiry->run->labels.at[account->label]->category));
}

static bool is_overhead(const struct inquiry *inquiry, const struct account *account) {
    return account->cause != BY_TASK && account->cause != BY_COPY && account->cause != BY_PROGRAM &&
           !account->is_stall && !is_moving(inquiry, account);
}

static void gather_sites(struct inquiry *inquiry) {
    count_launches(inquiry);
    VEC_EACH(each, &inquiry->analysis->accounts) {
        const struct account *account = *each;
        struct site *site = site_of(inquiry, account);
        if (is_overhead(inquiry, account)) site->overhead += account->lost;
        if (!inquiry->analysis->loads[account->rank].processors) continue;
        if (account->cause == BY_TRANSFER) site->received += account->bytes;
        if (account->cause != BY_TASK || account->points == 0) continue;
        site->points += account->points;
        site->bytes += account->bytes;
        VEC_PUSH(&site->tasks, account);
        const struct label_total *total = &inquiry->analysis->totals[account->label];
        if (total->slices <= site->commonest) continue;
        site->commonest = total->slices;
        site->median = total->median;
    }
}

static bool is_small(const struct site *site) {
    return site->commonest >= 100 && site->median < small_ns &&
           site->overhead >= site->median * site->commonest / 4;
}

static void blame(struct inquiry *inquiry, enum limit limit, struct evidence evidence) {
    if (evidence.lost > 0) VEC_PUSH(&inquiry->evidence[limit], evidence);
}

static int by_value(const void *first, const void *second) {
    double x = *(const double *)first;
    double y = *(const double *)second;
    return (x > y) - (x < y);
}

/* The lower median, so that a slow half of the ranks still stands out. */
static void find_usual(const struct run *run, struct evidence *evidence) {
    const struct site *site = evidence->site;
    double *times = NEW_ARRAY(double, site->tasks.count);
    double *bytes = NEW_ARRAY(double, site->tasks.count);
    size_t count = 0;
    VEC_EACH(other, &site->tasks) {
        if ((*other)->rank == evidence->account->rank) continue;
        times[count] = point_time(run, *other);
        bytes[count++] = (*other)->bytes / (*other)->points;
    }
    if (count) {
        qsort(times, count, sizeof *times, by_value);
        qsort(bytes, count, sizeof *bytes, by_value);
        evidence->usual_time = times[(count - 1) / 2];
        evidence->usual_bytes = bytes[(count - 1) / 2];
    }
    free(times);
    free(bytes);
}

/* Takes from `evidence` what would be gained if the rank were as quick as the others. */
static void blame_slowness(struct inquiry *inquiry, struct evidence *evidence) {
    const struct account *account = evidence->account;
    find_usual(inquiry->run, evidence);
    if (evidence->usual_time == 0 || account->points == 0) return;
    double slower = point_time(inquiry->run, account) / evidence->usual_time;
    if (slower < unusual) return;
    double larger =
        evidence->usual_bytes > 0 ? account->bytes / account->points / evidence->usual_bytes : 1;
    struct evidence part = *evidence;
    part.lost =
        fmin(part.lost, account->on_path * (1 - 1 / slower) * inquiry->analysis->processors);
    evidence->lost -= part.lost;
    /* Work may grow faster than bytes, as a product's does. */
    blame(inquiry, larger >= sqrt(slower) ? UNEVEN_PIECES : SLOW_RANK, part);
}

/* Why the other processors had nothing to do while these tasks ran. */
static enum limit explain_tasks(const struct inquiry *inquiry, const struct evidence *evidence) {
    const struct analysis *analysis = inquiry->analysis;
    const struct account *account = evidence->account;
    const struct site *site = evidence->site;
    const struct load *load = &analysis->loads[account->rank];
    double width = site->points / fmax(site->launches, 1);
    bool queues = account->queued >= account->on_path / 4 ||
                  account->points > 1.01 * load->processors * fmax(site->launches, 1);
    double fair = (double)load->processors / analysis->processors;
    if (queues && account->points >= unusual * fair * site->points &&
        load->busy >= unusual * fair * analysis->busy)
        return PILED_UP;
    if (queues || width >= analysis->processors - 0.01) return UNEVEN_TASKS;
    return width < 1.5 ? SERIAL_CHAIN : FEW_POINTS;
}

static void blame_tasks(struct inquiry *inquiry, struct evidence evidence) {
    const struct account *account = evidence.account;
    const char *where = inquiry->run->labels.at[account->label]->detail;
    if (!strcmp(where, "effects")) {
        blame(inquiry, EFFECTS_TASK, evidence);
    } else if (inquiry->analysis->loads[account->rank].on_gpu && strcmp(where, "GPU") != 0) {
        blame(inquiry, CPU_TASK, evidence);
    } else {
        blame_slowness(inquiry, &evidence);
        blame(inquiry, explain_tasks(inquiry, &evidence), evidence);
    }
}

static bool is_far(const struct inquiry *inquiry, struct evidence evidence) {
    const struct label *label = inquiry->run->labels.at[evidence.account->label];
    const struct label_total *total = &inquiry->analysis->totals[label->index];
    return !*label->detail && total->bytes >= LARGE_MESSAGE * total->slices &&
           evidence.site->bytes > 0 && evidence.site->launches > 1.5 &&
           evidence.site->received >= far_share * evidence.site->bytes;
}

/* In a tight loop of launches, a thread that loses its core does so between two as readily as
 * within one. So a few gaps, which cost less than the launches, prove nothing about the program's
 * code. */
static bool may_be_descheduled(struct evidence evidence) {
    const struct account *account = evidence.account;
    return account->cause == BY_PROGRAM && !account->is_stall && is_small(evidence.site) &&
           account->steps < evidence.site->launches / 20 && account->lost < evidence.site->overhead;
}

static void blame_account(struct inquiry *inquiry, const struct account *account) {
    static const enum limit plain[CAUSES] = {[BY_COPY] = COPIES,
                                             [BY_LAUNCH] = LAUNCHES,
                                             [BY_DELAY] = LATE_STARTS,
                                             [BY_PROGRAM] = OWN_CODE,
                                             [BY_WAIT] = UNSEEN_WAIT};
    struct evidence evidence = {account, site_of(inquiry, account), account->lost, 0, 0};
    enum cause cause = account->cause;

    if (account->lost == 0 || may_be_descheduled(evidence)) return;
    if (is_small(evidence.site) && (is_overhead(inquiry, account) || cause == BY_TASK))
        blame(inquiry, SMALL_TASKS, evidence);
    else if (cause == BY_DELAY && account->is_stall)
        blame(inquiry, LONG_DELAY, evidence);
    else if (cause == BY_TASK)
        blame_tasks(inquiry, evidence);
    else if (is_moving(inquiry, account))
        blame(inquiry, is_far(inquiry, evidence) ? FAR_DATA : TRANSFERS, evidence);
    else
        blame(inquiry, plain[cause], evidence);
}

/* Waiting for tasks may cost much though no one way of it does. The work is then just uneven. */
static void pool_unevenness(struct inquiry *inquiry) {
    for (enum limit limit = SLOW_RANK; limit <= FEW_POINTS; limit++) {
        double lost = 0;
        VEC_EACH(evidence, &inquiry->evidence[limit])
            lost += evidence->lost;
        if (lost >= least_share * inquiry->analysis->capacity) return;
    }
    for (enum limit limit = SLOW_RANK; limit <= FEW_POINTS; limit++) {
        if (limit == UNEVEN_TASKS) continue;
        VEC_EACH(evidence, &inquiry->evidence[limit])
            blame(inquiry, UNEVEN_TASKS, *evidence);
        inquiry->evidence[limit].count = 0;
    }
}

/* The example is the costliest account of the costliest site. */
static struct verdict weigh(const struct inquiry *inquiry, enum limit limit) {
    struct verdict verdict = {0};
    double *of_site = NEW_ARRAY(double, inquiry->run->labels.count + 1);
    const struct site *worst = inquiry->sites;
    VEC_EACH(evidence, &inquiry->evidence[limit]) {
        verdict.lost += evidence->lost;
        of_site[evidence->site - inquiry->sites] += evidence->lost;
        if (of_site[evidence->site - inquiry->sites] > of_site[worst - inquiry->sites])
            worst = evidence->site;
    }
    verdict.site_lost = of_site[worst - inquiry->sites];
    free(of_site);
    VEC_EACH(evidence, &inquiry->evidence[limit])
        if (evidence->site == worst && evidence->lost > verdict.example.lost)
            verdict.example = *evidence;
    const struct account *example = verdict.example.account;
    if (!example) return verdict;
    double *of_rank = NEW_ARRAY(double, (size_t)inquiry->run->rank_count);
    VEC_EACH(evidence, &inquiry->evidence[limit]) {
        if (evidence->site != worst) continue;
        verdict.on_path += evidence->account->on_path;
        verdict.steps += evidence->account->steps;
        verdict.ranks += of_rank[evidence->account->rank] == 0;
        of_rank[evidence->account->rank] += evidence->lost;
    }
    verdict.rank_lost = of_rank[example->rank];
    free(of_rank);
    return verdict;
}

static void name_limits(struct analysis *analysis, struct verdict *verdicts) {
    double least = least_share * analysis->capacity;
    while (analysis->findings.count < MOST_FINDINGS) {
        enum limit worst = 0;
        for (enum limit limit = 0; limit < LIMITS; limit++)
            if (verdicts[limit].lost > verdicts[worst].lost) worst = limit;
        /* Where much is lost in many ways, the worst of them is still worth knowing. */
        bool poor = !analysis->findings.count && analysis->busy < 0.6 * analysis->capacity;
        if (verdicts[worst].lost <= 0 || (verdicts[worst].lost < least && !poor)) break;
        VEC_PUSH(&analysis->findings, word_finding(analysis, worst, &verdicts[worst]));
        least = fmax(least, least_of_worst * verdicts[worst].lost);
        verdicts[worst].lost = 0;
    }
}

void findings_make(struct analysis *analysis) {
    const struct run *run = analysis->run;
    struct inquiry inquiry = {analysis, run,
                              .sites = NEW_ARRAY(struct site, run->labels.count + 1)};
    gather_sites(&inquiry);
    VEC_EACH(account, &analysis->accounts)
        blame_account(&inquiry, *account);
    pool_unevenness(&inquiry);
    struct verdict verdicts[LIMITS];
    for (enum limit limit = 0; limit < LIMITS; limit++)
        verdicts[limit] = weigh(&inquiry, limit);

    analysis->summary = word_summary(analysis);
    if (run->slices.count) name_limits(analysis, verdicts);
    if (!analysis->findings.count && analysis->busy > 0)
        VEC_PUSH(&analysis->findings, word_health(analysis));

    for (enum limit limit = 0; limit < LIMITS; limit++)
        VEC_FREE(&inquiry.evidence[limit]);
    for (size_t s = 0; s <= run->labels.count; s++)
        VEC_FREE(&inquiry.sites[s].tasks);
    free(inquiry.sites);
}
