#include "reshard/coverage.h"

#include <assert.h>

#include "base/checked.h"
#include "reshard/sweep.h"

struct coverage_check {
    struct shape whole;
    struct sweep sweeps[LIMIT_DIMS];
    uint64_t work;
    bool may_overlap;
    /* The box in hand. Dimensions that were not reached yet are whole. */
    uint64_t offsets[LIMIT_DIMS], lengths[LIMIT_DIMS];
    struct coverage result;
};

/* Examines the box in hand, which the given slices hold in every dimension before `dim`. */
static int examine(struct coverage_check *proof, uint32_t dim, const struct sweep_span *holders,
                   size_t count, struct error *err)
{
    struct sweep *sweep = &proof->sweeps[dim];
    uint64_t end = 0;

    if (count == 0) {
        proof->result.verdict = COVERAGE_HOLE;
        return 0;
    }
    if (dim == proof->whole.ndim) {
        if (count > 1 && !proof->may_overlap) {
            proof->result.verdict = COVERAGE_OVERLAP;
            proof->result.first = min_u64(holders[0].slice, holders[1].slice);
            proof->result.second = max_u64(holders[0].slice, holders[1].slice);
        }
        return 0;
    }
    sweep_start(sweep, holders, count);
    for (uint64_t start = 0; start < sweep->length; start = end) {
        if (sweep_band(sweep, start, sweep->length, &end, err) < 0)
            return -1;
        proof->offsets[dim] = start;
        proof->lengths[dim] = end - start;
        if (examine(proof, dim + 1, sweep->active, sweep->active_count, err) < 0)
            return -1;
        if (proof->result.verdict != COVERAGE_EXACT)
            return 0;
    }
    proof->offsets[dim] = 0;
    proof->lengths[dim] = sweep->length;
    return 0;
}

static int examine_all(struct coverage_check *proof, const struct selection *slices, size_t count,
                       struct arena *scratch, struct error *err)
{
    struct sweep_span *holders = arena_alloc(scratch, count, sizeof *holders, err);

    if (!holders)
        return -1;
    for (size_t i = 0; i < count; i++) {
        assert(slices[i].ndim == proof->whole.ndim);
        holders[i].slice = i;
    }
    for (uint32_t dim = 0; dim < proof->whole.ndim; dim++) {
        proof->lengths[dim] = proof->whole.dims[dim];
        if (proof->lengths[dim] == 0)
            return 0;
        if (sweep_init(&proof->sweeps[dim], slices, count, proof->whole, dim, &proof->work, scratch,
                       err) < 0)
            return -1;
    }
    return examine(proof, 0, holders, count, err);
}

static int prove(struct shape whole, const struct selection *slices, size_t count, bool may_overlap,
                 struct arena *arena, struct coverage *out, struct error *err)
{
    if (count == 1 && selection_is_whole(slices[0], whole)) {
        *out = (struct coverage){.verdict = COVERAGE_EXACT};
        return 0;
    }

    struct coverage_check proof = {.whole = whole, .may_overlap = may_overlap};
    struct shape box = {whole.ndim, proof.lengths};
    struct arena scratch = {0};
    int rc = examine_all(&proof, slices, count, &scratch, err);

    arena_release(&scratch);
    if (rc == 0 && proof.result.verdict != COVERAGE_EXACT)
        rc = selection_box(proof.offsets, box, arena, &proof.result.region, err);
    if (rc == 0)
        *out = proof.result;
    return rc;
}

int coverage_prove(struct shape whole, const struct selection *slices, size_t count,
                   struct arena *arena, struct coverage *out, struct error *err)
{
    return prove(whole, slices, count, false, arena, out, err);
}

int coverage_find_hole(struct shape whole, const struct selection *slices, size_t count,
                       struct arena *arena, struct coverage *out, struct error *err)
{
    return prove(whole, slices, count, true, arena, out, err);
}
