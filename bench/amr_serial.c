/* examples/amr with no runtime, and with the same loops over the same boxes. Each level is one
 * array of the whole square, of which only the pages that are used take memory. So patches read
 * their neighbours in place, and choosing new patches copies nothing. */
#include "amr.h"

/* A view of n x n cells, with room for a halo. Rows are padded so as not to share cache sets. */
static tsr_view new_level(int64_t n) {
    int64_t row = (n + 2 + 7) / 8 * 8 | 8;
    double *data = calloc((size_t)((n + 2) * row + 8), sizeof *data);
    if (!data) {
        fputs("amr_serial: out of memory\n", stderr);
        exit(1);
    }
    return (tsr_view){data + row + 1, .hi = {n, n, 1, 1}, .stride = {row, 1, 1, 1}};
}

static void level_free(tsr_view level) {
    free(&TSR_AT(double, level, -1, -1));
}

static tsr_view part_of(tsr_view level, const tsr_box *box, int64_t coarser) {
    tsr_view part = level;
    for (int d = 0; d < 2; d++) {
        part.lo[d] = box->lo.at[d] / coarser;
        part.hi[d] = box->hi.at[d] / coarser;
    }
    part.data = &TSR_AT(double, level, part.lo[0], part.lo[1]);
    return part;
}

/* Fills what a part's halo has outside the square. */
static void wrap_halo(tsr_view u, const tsr_view *part) {
    int64_t n = u.hi[0];
    for (int64_t i = part->lo[0]; !part->lo[1] && i < part->hi[0]; i++)
        TSR_AT(double, u, i, -1) = TSR_AT(double, u, i, n - 1);
    for (int64_t i = part->lo[0]; part->hi[1] == n && i < part->hi[0]; i++)
        TSR_AT(double, u, i, n) = TSR_AT(double, u, i, 0);
    for (int64_t j = part->lo[1] - 1; !part->lo[0] && j <= part->hi[1]; j++)
        TSR_AT(double, u, -1, j) = TSR_AT(double, u, n - 1, j);
    for (int64_t j = part->lo[1] - 1; part->hi[0] == n && j <= part->hi[1]; j++)
        TSR_AT(double, u, n, j) = TSR_AT(double, u, 0, j);
}

static void fill_from_coarse(tsr_view fine, tsr_view coarse, const struct boxes *boxes) {
    for (size_t b = 0; b < boxes->count; b++)
        interpolate_box(part_of(fine, &boxes->at[b], 1), coarse);
}

static bool simulate(struct run run) {
    tsr_view coarse[2], fine[2];
    for (int k = 0; k < 2; k++) {
        fine[k] = new_level(run.size);
        coarse[k] = new_level(run.size / RATIO);
        start_box(coarse[k], wave_after(run, run.size / RATIO, 0));
    }

    double begun = seconds_now();
    struct layout layout = {0};
    const struct boxes *patches = &layout.patches;
    size_t most_patches = 0;
    for (int64_t t = 0; t < run.steps; t++) {
        int now = t % 2 == 1, next = !now;
        wrap_halo(coarse[now], &coarse[now]);
        if (t % run.every == 0) {
            lay_out(&layout, run, t);
            fill_from_coarse(fine[now], coarse[now], &layout.added);
            if (patches->count > most_patches) most_patches = patches->count;
        }
        fill_from_coarse(fine[now], coarse[now], &layout.rim);
        advance_box(coarse[next], coarse[now], COARSE_RATES);
        for (size_t p = 0; p < patches->count; p++) {
            tsr_view patch = part_of(fine[next], &patches->at[p], 1);
            wrap_halo(fine[now], &patch);
            advance_box(patch, fine[now], FINE_RATES);
        }
        for (size_t p = 0; p < patches->count; p++)
            average_box(part_of(coarse[next], &patches->at[p], RATIO), fine[next]);
    }
    double seconds = seconds_now() - begun;

    int last = run.steps % 2 == 1;
    double error = error_in_box(coarse[last], wave_after(run, run.size / RATIO, run.steps));
    for (size_t p = 0; p < patches->count; p++)
        error = fmax(error, error_in_box(part_of(fine[last], &patches->at[p], 1),
                                         wave_after(run, run.size, run.steps)));
    layout_free(&layout);
    for (int k = 0; k < 2; k++) {
        level_free(fine[k]);
        level_free(coarse[k]);
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): level_free undoes the offset of the halo
    return amr_report(run, seconds, error, (int64_t)most_patches, true);
}

int main(int argc, char **argv) {
    struct run run;
    int status = amr_options(argc, argv, &run, true);
    return status < 0 ? !simulate(run) : status;
}
