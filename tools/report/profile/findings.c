/* Derives the run's bottlenecks from the accounts. Each account's lost time is attributed to the
 * limit that explains it. A limit is reported only if it costs enough that a fix would be
 * noticeable. */
#include "tools/report/profile/findings.h"

#include <math.h>

static const double least_share = 0.15;       /* of the processors' time */
static const double least_of_worst = 1.0 / 3; /* of what the worst limit costs */
static const double unusual = 1.25;           /* times the other ranks' time, bytes or points */
static const double small_ns = 50e3;
static const double far_share = 0.45; /* of a task's bytes: no halo is so large */

enum { MOST_FINDINGS = 3 };

struct attribution {
    const struct analysis *analysis;
    const struct run *run;
    struct site *sites; /* by the launch's label, and then one for no label */
    VEC(struct contribution) contributions[LIMITS];
};

static struct site *site_of(const struct attribution *attribution, const struct account *account) {
    const struct run *run = attribution->run;
    return &attribution->sites[account->label == NONE ? run->labels.count
                                                      : run->labels.at[account->label]->origin];
}

static void count_launches(struct attribution *attribution) {
    const struct run *run = attribution->run;
    int ranks = 0;
    for (int r = 0; r < run->rank_count; r++)
        ranks += attribution->analysis->loads[r].processors > 0;
    VEC_EACH(slice, &run->slices)
        if (slice->category == LAUNCH && slice->start < run->end &&
            attribution->analysis->loads[slice_rank(run, slice)].processors)
            attribution->sites[slice->label].launches += 1.0 / ranks;
}

/* Handing data to the network, and waking a worker when it has come, are costs of moving it. */
static bool is_moving(const struct attribution *attribution, const struct account *account) {
    return account->cause == BY_TRANSFER ||
           (account->cause == BY_DELAY && !account->is_stall &&
            is_transfer(attribution->run->labels.at[account->label]->category));
}

static bool is_overhead(const struct attribution *attribution, const struct account *account) {
    return account->cause != BY_TASK && account->cause != BY_COPY && account->cause != BY_PROGRAM &&
           !account->is_stall && !is_moving(attribution, account);
}

static void gather_sites(struct attribution *attribution) {
    count_launches(attribution);
    VEC_EACH(each, &attribution->analysis->accounts) {
        const struct account *account = *each;
        struct site *site = site_of(attribution, account);
        if (is_overhead(attribution, account)) site->overhead += account->lost;
        if (!attribution->analysis->loads[account->rank].processors) continue;
        if (account->cause == BY_TRANSFER) site->received += account->bytes;
        if (account->cause != BY_TASK || account->points == 0) continue;
        site->points += account->points;
        site->bytes += account->bytes;
        VEC_PUSH(&site->tasks, account);
        const struct label_total *total = &attribution->analysis->totals[account->label];
        if (total->slices <= site->commonest) continue;
        site->commonest = total->slices;
        site->median = total->median;
    }
}

static bool is_small(const struct site *site) {
    return site->commonest >= 100 && site->median < small_ns &&
           site->overhead >= site->median * site->commonest / 4;
}

static void attribute(struct attribution *attribution, enum limit limit,
                      struct contribution contribution) {
    if (contribution.lost > 0) VEC_PUSH(&attribution->contributions[limit], contribution);
}

static int by_value(const void *first, const void *second) {
    double x = *(const double *)first;
    double y = *(const double *)second;
    return (x > y) - (x < y);
}

/* The lower median, so that a slow half of the ranks still stands out. */
static void find_usual(const struct run *run, struct contribution *contribution) {
    const struct site *site = contribution->site;
    double *times = NEW_ARRAY(double, site->tasks.count);
    double *bytes = NEW_ARRAY(double, site->tasks.count);
    size_t count = 0;
    VEC_EACH(other, &site->tasks) {
        if ((*other)->rank == contribution->account->rank) continue;
        times[count] = point_time(run, *other);
        bytes[count++] = (*other)->bytes / (*other)->points;
    }
    if (count) {
        qsort(times, count, sizeof *times, by_value);
        qsort(bytes, count, sizeof *bytes, by_value);
        contribution->usual_time = times[(count - 1) / 2];
        contribution->usual_bytes = bytes[(count - 1) / 2];
    }
    free(times);
    free(bytes);
}

/* Moves to SLOW_RANK or UNEVEN_PIECES the time that would be gained if the rank were as fast as the
 * others. */
static void attribute_slowness(struct attribution *attribution, struct contribution *contribution) {
    const struct account *account = contribution->account;
    find_usual(attribution->run, contribution);
    if (contribution->usual_time == 0 || account->points == 0) return;
    double slower = point_time(attribution->run, account) / contribution->usual_time;
    if (slower < unusual) return;
    double larger = contribution->usual_bytes > 0
                        ? account->bytes / account->points / contribution->usual_bytes
                        : 1;
    struct contribution part = *contribution;
    part.lost =
        fmin(part.lost, account->on_path * (1 - 1 / slower) * attribution->analysis->processors);
    contribution->lost -= part.lost;
    /* Work may grow faster than bytes, as a product's does. */
    attribute(attribution, larger >= sqrt(slower) ? UNEVEN_PIECES : SLOW_RANK, part);
}

/* Why the other processors had nothing to do while these tasks ran. */
static enum limit explain_tasks(const struct attribution *attribution,
                                const struct contribution *contribution) {
    const struct analysis *analysis = attribution->analysis;
    const struct account *account = contribution->account;
    const struct site *site = contribution->site;
    const struct load *load = &analysis->loads[account->rank];
    double width = site->points / fmax(site->launches, 1);
    bool queues = account->queued >= account->on_path / 4 ||
                  account->points > 1.01 * load->processors * fmax(site->launches, 1);
    double fair = (double)load->processors / analysis->processors;
    if (queues && account->points >= unusual * fair * site->points &&
        load->busy >= unusual * fair * analysis->busy)
        return OVERLOADED_RANK;
    if (queues || width >= analysis->processors - 0.01) return UNEVEN_TASKS;
    return width < 1.5 ? SERIAL_CHAIN : FEW_POINTS;
}

static void attribute_tasks(struct attribution *attribution, struct contribution contribution) {
    const struct account *account = contribution.account;
    const char *where = attribution->run->labels.at[account->label]->detail;
    if (!strcmp(where, "effects")) {
        attribute(attribution, EFFECTS_TASK, contribution);
    } else if (attribution->analysis->loads[account->rank].on_gpu && strcmp(where, "GPU") != 0) {
        attribute(attribution, CPU_TASK, contribution);
    } else {
        attribute_slowness(attribution, &contribution);
        attribute(attribution, explain_tasks(attribution, &contribution), contribution);
    }
}

static bool is_far(const struct attribution *attribution, struct contribution contribution) {
    const struct label *label = attribution->run->labels.at[contribution.account->label];
    const struct label_total *total = &attribution->analysis->totals[label->index];
    return !*label->detail && total->bytes >= LARGE_MESSAGE * total->slices &&
           contribution.site->bytes > 0 && contribution.site->launches > 1.5 &&
           contribution.site->received >= far_share * contribution.site->bytes;
}

/* In a tight loop of launches, a thread is as likely to be descheduled between two launches as
 * within one. So a few gaps that cost less than the launches say nothing about the program's own
 * code. */
static bool may_be_descheduled(struct contribution contribution) {
    const struct account *account = contribution.account;
    return account->cause == BY_PROGRAM && !account->is_stall && is_small(contribution.site) &&
           account->steps < contribution.site->launches / 20 &&
           account->lost < contribution.site->overhead;
}

static void attribute_account(struct attribution *attribution, const struct account *account) {
    static const enum limit plain[CAUSES] = {[BY_COPY] = COPIES,
                                             [BY_LAUNCH] = LAUNCHES,
                                             [BY_DELAY] = LATE_STARTS,
                                             [BY_PROGRAM] = OWN_CODE,
                                             [BY_WAIT] = UNSEEN_WAIT};
    struct contribution contribution = {account, site_of(attribution, account), account->lost, 0,
                                        0};
    enum cause cause = account->cause;

    if (account->lost == 0 || may_be_descheduled(contribution)) return;
    if (is_small(contribution.site) && (is_overhead(attribution, account) || cause == BY_TASK))
        attribute(attribution, SMALL_TASKS, contribution);
    else if (cause == BY_DELAY && account->is_stall)
        attribute(attribution, LONG_DELAY, contribution);
    else if (cause == BY_TASK)
        attribute_tasks(attribution, contribution);
    else if (is_moving(attribution, account))
        attribute(attribution, is_far(attribution, contribution) ? FAR_DATA : TRANSFERS,
                  contribution);
    else
        attribute(attribution, plain[cause], contribution);
}

/* Waiting for tasks may be costly in total although no single kind of wait is. All kinds are then
 * reported together as uneven work. */
static void merge_uneven_limits(struct attribution *attribution) {
    for (enum limit limit = SLOW_RANK; limit <= FEW_POINTS; limit++) {
        double lost = 0;
        VEC_EACH(contribution, &attribution->contributions[limit])
            lost += contribution->lost;
        if (lost >= least_share * attribution->analysis->capacity) return;
    }
    for (enum limit limit = SLOW_RANK; limit <= FEW_POINTS; limit++) {
        if (limit == UNEVEN_TASKS) continue;
        VEC_EACH(contribution, &attribution->contributions[limit])
            attribute(attribution, UNEVEN_TASKS, *contribution);
        attribution->contributions[limit].count = 0;
    }
}

/* The example is the costliest account of the costliest site. */
static struct limit_cost total_cost(const struct attribution *attribution, enum limit limit) {
    struct limit_cost cost = {0};
    double *of_site = NEW_ARRAY(double, attribution->run->labels.count + 1);
    const struct site *worst = attribution->sites;
    VEC_EACH(contribution, &attribution->contributions[limit]) {
        cost.lost += contribution->lost;
        of_site[contribution->site - attribution->sites] += contribution->lost;
        if (of_site[contribution->site - attribution->sites] > of_site[worst - attribution->sites])
            worst = contribution->site;
    }
    cost.site_lost = of_site[worst - attribution->sites];
    free(of_site);
    VEC_EACH(contribution, &attribution->contributions[limit])
        if (contribution->site == worst && contribution->lost > cost.example.lost)
            cost.example = *contribution;
    const struct account *example = cost.example.account;
    if (!example) return cost;
    double *of_rank = NEW_ARRAY(double, (size_t)attribution->run->rank_count);
    VEC_EACH(contribution, &attribution->contributions[limit]) {
        if (contribution->site != worst) continue;
        cost.on_path += contribution->account->on_path;
        cost.steps += contribution->account->steps;
        cost.ranks += of_rank[contribution->account->rank] == 0;
        of_rank[contribution->account->rank] += contribution->lost;
    }
    cost.rank_lost = of_rank[example->rank];
    free(of_rank);
    return cost;
}

static void report_limits(struct analysis *analysis, struct limit_cost *costs) {
    double least = least_share * analysis->capacity;
    while (analysis->findings.count < MOST_FINDINGS) {
        enum limit worst = 0;
        for (enum limit limit = 0; limit < LIMITS; limit++)
            if (costs[limit].lost > costs[worst].lost) worst = limit;
        /* If much time is lost to many small causes, the worst of them is still reported. */
        bool poor = !analysis->findings.count && analysis->busy < 0.6 * analysis->capacity;
        if (costs[worst].lost <= 0 || (costs[worst].lost < least && !poor)) break;
        VEC_PUSH(&analysis->findings, describe_finding(analysis, worst, &costs[worst]));
        least = fmax(least, least_of_worst * costs[worst].lost);
        costs[worst].lost = 0;
    }
}

void findings_make(struct analysis *analysis) {
    const struct run *run = analysis->run;
    struct attribution attribution = {analysis, run,
                                      .sites = NEW_ARRAY(struct site, run->labels.count + 1)};
    gather_sites(&attribution);
    VEC_EACH(account, &analysis->accounts)
        attribute_account(&attribution, *account);
    merge_uneven_limits(&attribution);
    struct limit_cost costs[LIMITS];
    for (enum limit limit = 0; limit < LIMITS; limit++)
        costs[limit] = total_cost(&attribution, limit);

    analysis->summary = describe_run(analysis);
    if (run->slices.count) report_limits(analysis, costs);
    if (!analysis->findings.count && analysis->busy > 0)
        VEC_PUSH(&analysis->findings, describe_healthy_run(analysis));

    for (enum limit limit = 0; limit < LIMITS; limit++)
        VEC_FREE(&attribution.contributions[limit]);
    for (size_t s = 0; s <= run->labels.count; s++)
        VEC_FREE(&attribution.sites[s].tasks);
    free(attribution.sites);
}
