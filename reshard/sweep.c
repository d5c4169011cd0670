#include "reshard/sweep.h"

#include <assert.h>
#include <stdlib.h>

#include "base/checked.h"

/* A grid costs a few steps per slice. Staggered cuts can cost their number squared. */
enum { LIMIT_WORK = 1 << 24 };

int sweep_init(struct sweep *sweep, const struct selection *slices, size_t count,
               struct shape whole, uint32_t dim, uint64_t *work, struct arena *arena,
               struct error *err)
{
    size_t room = 0;

    for (size_t i = 0; i < count; i++)
        room += slices[i].axes[dim].count;
    *sweep = (struct sweep){.slices = slices, .dim = dim, .length = whole.dims[dim], .work = work};
    sweep->spans = arena_alloc(arena, 2 * room, sizeof *sweep->spans, err);
    if (!sweep->spans)
        return -1;
    sweep->span_room = room;
    sweep->active = sweep->spans + room;
    return 0;
}

static int compare_spans(const void *left, const void *right)
{
    const struct sweep_span *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->slice > b->slice) - (a->slice < b->slice);
}

static void rewind_sweep(struct sweep *sweep)
{
    sweep->next_span = 0;
    sweep->position = 0;
    sweep->active_count = 0;
    *sweep->work += sweep->span_count;
}

void sweep_start(struct sweep *sweep, const struct sweep_span *among, size_t count)
{
    struct sweep_span *spans = sweep->spans;
    bool sorted = true;
    size_t used = 0;

    for (size_t i = 0; i < count; i++) {
        struct selection_axis axis = sweep->slices[among[i].slice].axes[sweep->dim];
        uint64_t local = 0;

        for (size_t j = 0; j < axis.count; j++) {
            struct interval whole = axis.intervals[j];
            uint64_t end = min_u64(whole.end, sweep->length);

            if (whole.start < end) {
                assert(used < sweep->span_room);
                spans[used] = (struct sweep_span){whole.start, end, local, among[i].slice};
                sorted =
                    sorted && (used == 0 || compare_spans(&spans[used - 1], &spans[used]) <= 0);
                used++;
            }
            local += whole.end - whole.start;
        }
    }
    if (!sorted)
        qsort(spans, used, sizeof *spans, compare_spans);
    sweep->span_count = used;
    rewind_sweep(sweep);
}

int sweep_band(struct sweep *sweep, uint64_t start, uint64_t limit, uint64_t *end,
               struct error *err)
{
    size_t kept = 0;

    assert(start < limit && limit <= sweep->length);
    if (start < sweep->position)
        rewind_sweep(sweep);
    sweep->position = start;
    while (sweep->next_span < sweep->span_count && sweep->spans[sweep->next_span].start <= start)
        sweep->active[sweep->active_count++] = sweep->spans[sweep->next_span++];
    if (sweep->next_span < sweep->span_count)
        limit = min_u64(limit, sweep->spans[sweep->next_span].start);
    for (size_t i = 0; i < sweep->active_count; i++) {
        if (sweep->active[i].end > start) {
            limit = min_u64(limit, sweep->active[i].end);
            sweep->active[kept++] = sweep->active[i];
        }
    }
    sweep->active_count = kept;
    *sweep->work += kept + 1;
    if (*sweep->work > LIMIT_WORK)
        return error_set(err, ERROR_TOO_LARGE,
                         "its slices cut it into millions of regions; save it in fewer slices");
    *end = limit;
    return 0;
}
