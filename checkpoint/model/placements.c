#include "checkpoint/model/placements.h"

#include <assert.h>

#include "base/mem.h"
#include "reshard/coverage.h"

static size_t selection_words(struct selection selection)
{
    size_t words = selection.ndim;

    for (uint32_t dim = 0; dim < selection.ndim; dim++)
        words += 2 * selection.axes[dim].count;
    return words;
}

static uint64_t *write_selection(uint64_t *word, struct selection selection)
{
    for (uint32_t dim = 0; dim < selection.ndim; dim++) {
        const struct selection_axis *axis = &selection.axes[dim];

        *word++ = axis->count;
        for (size_t i = 0; i < axis->count; i++) {
            *word++ = axis->intervals[i].start;
            *word++ = axis->intervals[i].end;
        }
    }
    return word;
}

/* The key spells the spec out: the shape, the selections, then the holders. */
struct placement_key {
    const uint64_t *selections;
    size_t geometry_size, size; /* In bytes, from the start. */
};

static int write_key(struct placement_table *table, const struct placement_spec *spec,
                     struct placement_key *out, struct error *err)
{
    size_t words = 3 + spec->whole.ndim + spec->holder_count;
    uint64_t *word;

    for (size_t i = 0; i < spec->slice_count; i++)
        words += selection_words(spec->slices[i]);
    if (mem_reserve(&table->key, &table->key_capacity, words, sizeof *word, err) < 0)
        return -1;
    word = table->key;
    *word++ = spec->slice_count;
    *word++ = spec->whole.ndim;
    for (uint32_t dim = 0; dim < spec->whole.ndim; dim++)
        *word++ = spec->whole.dims[dim];
    out->selections = word;
    for (size_t i = 0; i < spec->slice_count; i++)
        word = write_selection(word, spec->slices[i]);
    out->geometry_size = (size_t)(word - table->key) * sizeof *word;
    for (size_t i = 0; i < spec->holder_count; i++)
        *word++ = (uint64_t)spec->holders[i].file << 32 | spec->holders[i].slice;
    *word = (uint64_t)spec->overlapping << 1 | spec->spare;
    out->size = words * sizeof *word;
    return 0;
}

static const char *first_holder(const struct placement_spec *spec, size_t slice,
                                const struct model_file *files)
{
    const struct placement_holder *holder = spec->holders;

    while (holder->slice != slice)
        holder++;
    return files[holder->file].path;
}

static int prove_cover(const struct placement_spec *spec, const char *name,
                       const struct model_file *files, struct error *err)
{
    char region[SELECTION_TEXT_SIZE], shape[SHAPE_TEXT_SIZE];
    struct arena arena = {0};
    struct coverage coverage;
    int rc = (spec->overlapping ? coverage_find_hole : coverage_prove)(
        spec->whole, spec->slices, spec->slice_count, &arena, &coverage, err);

    if (rc < 0)
        error_prefix(err, "tensor '%s'", name);
    else if (coverage.verdict == COVERAGE_HOLE)
        rc = error_set_code(
            err, CODE_INCOMPLETE, "no file holds %s of tensor '%s', whose shape is %s; %s",
            selection_text(coverage.region, region), name, shape_text(spec->whole, shape),
            spec->described ? "the save is not complete, so upload another"
                            : "upload a rank that does or, if the files hold whole tensors, say "
                              "layout=replicated");
    else if (coverage.verdict == COVERAGE_OVERLAP)
        rc = error_set_code(err, CODE_LAYOUT_MISMATCH,
                            "%s and %s hold different slices of tensor '%s' that overlap at %s; "
                            "they cannot come from one save, so choose files with files=GLOB",
                            first_holder(spec, coverage.first, files),
                            first_holder(spec, coverage.second, files), name,
                            selection_text(coverage.region, region));
    arena_release(&arena);
    return rc;
}

/* Orders the copies by slice, and within a slice by rank. */
static int place_copies(const struct placement_spec *spec, struct model_slice *slices,
                        struct arena *home, struct model_placement *placement, struct error *err)
{
    uint32_t *files = arena_alloc(home, spec->holder_count, 3 * sizeof *files, err);
    uint32_t *holder_copies, *holder_slices, next = 0;

    if (!files)
        return -1;
    holder_copies = files + spec->holder_count;
    holder_slices = holder_copies + spec->holder_count;
    for (size_t i = 0; i < spec->holder_count; i++)
        slices[spec->holders[i].slice].copy_count++;
    for (size_t i = 0; i < spec->slice_count; i++) {
        assert(slices[i].copy_count > 0);
        slices[i].first_copy = next;
        next += slices[i].copy_count;
        slices[i].copy_count = 0;
    }
    for (size_t i = 0; i < spec->holder_count; i++) {
        struct model_slice *slice = &slices[spec->holders[i].slice];

        holder_copies[i] = slice->first_copy + slice->copy_count++;
        holder_slices[i] = spec->holders[i].slice;
        files[holder_copies[i]] = spec->holders[i].file;
    }
    placement->files = files;
    placement->holder_copies = holder_copies;
    placement->holder_slices = holder_slices;
    return 0;
}

/* Versions store sums of this, so it must never change. */
static uint64_t fingerprint_of(const struct model_placement *placement, const uint64_t *selections)
{
    uint64_t sum = 0;

    for (uint32_t i = 0; i < placement->slice_count; i++) {
        const struct model_slice *slice = &placement->slices[i];
        size_t words = selection_words(slice->selection);
        uint64_t pair[2] = {checksum_of(selections, words * sizeof *selections)};

        for (uint32_t copy = 0; copy < slice->copy_count; copy++) {
            pair[1] = placement->files[slice->first_copy + copy];
            sum += checksum_of(pair, sizeof pair);
        }
        selections += words;
    }
    return sum;
}

static struct model_placement *make_placement(const struct placement_table *table,
                                              const struct placement_spec *spec,
                                              const struct placement_key *key, struct error *err)
{
    struct model_placement *placement = arena_alloc(table->home, 1, sizeof *placement, err);
    struct model_slice *slices = arena_alloc(table->home, spec->slice_count, sizeof *slices, err);

    if (!placement || !slices || shape_copy(spec->whole, table->home, &placement->whole, err) < 0 ||
        place_copies(spec, slices, table->home, placement, err) < 0)
        return NULL;
    for (size_t i = 0; i < spec->slice_count; i++) {
        if (selection_copy(spec->slices[i], table->home, &slices[i].selection, err) < 0)
            return NULL;
        placement->has_unread |= selection_is_padded(spec->slices[i], spec->whole);
    }
    placement->has_unread |= spec->overlapping;
    placement->slices = slices;
    placement->slice_count = (uint32_t)spec->slice_count;
    placement->copy_count = (uint32_t)spec->holder_count;
    placement->digest = digest_of(table->key, key->geometry_size);
    placement->fingerprint = fingerprint_of(placement, key->selections);
    return placement;
}

int placement_table_get(struct placement_table *table, const struct placement_spec *spec,
                        const char *name, const struct model_file *files,
                        const struct model_placement **out, struct error *err)
{
    const struct model_placement *placement;
    const void *stored_key;
    struct placement_key key;
    size_t index;

    if (write_key(table, spec, &key, err) < 0)
        return -1;
    if (table_get(&table->by_key, table->key, key.size, &index)) {
        *out = table->placements[index];
        return 0;
    }
    if (!spec->spare && prove_cover(spec, name, files, err) < 0)
        return -1;
    placement = make_placement(table, spec, &key, err);
    stored_key = placement ? arena_copy(&table->arena, table->key, key.size, err) : NULL;
    if (!stored_key ||
        mem_reserve(&table->placements, &table->capacity, table->count + 1, sizeof placement, err) <
            0 ||
        table_put(&table->by_key, stored_key, key.size, table->count, err) < 0)
        return -1;
    *out = table->placements[table->count++] = placement;
    return 0;
}

void placement_table_release(struct placement_table *table)
{
    arena_release(&table->arena);
    table_release(&table->by_key);
    mem_free(table->placements);
    mem_free(table->key);
    *table = (struct placement_table){0};
}
