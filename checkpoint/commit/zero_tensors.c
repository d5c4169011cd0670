#include "checkpoint/commit/zero_tensors.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/table.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"

/* Pieces whose elements are taken in turn, as if they lay end to end. Each is a stretch of those
 * that are left. */
struct flat {
    struct described_piece *parts;
    size_t count, capacity;
    size_t next;
    uint64_t left; /* In all. */
};

struct zero_listing {
    const struct zero_state *state;
    const struct zero_files *files;
    struct arena *arena;
    struct described_tensor *tensors;
    size_t count, capacity;
    struct table by_name;
    /* The pieces of the tensor in hand. */
    struct described_piece *stretches;
    size_t stretch_count, stretch_capacity;
};

/* A file's record, with the pieces whose names have some prefix listed by the rest. */
struct zero_pieces {
    uint32_t file;
    const char *path;
    struct file_record *record;
    struct table by_name;
};

static int list_pieces(const struct file_record *record, const char *prefix, struct table *out,
                       struct error *err)
{
    for (size_t i = 0; i < record->piece_count; i++) {
        const char *name = record->pieces[i].tensor.name;

        if (text_starts_with(name, prefix) &&
            table_put_text(out, name + strlen(prefix), i, err) < 0)
            return -1;
    }
    return 0;
}

/* The caller closes *out whatever the outcome. */
static int open_pieces(const struct zero_files *files, uint32_t file, const char *prefix,
                       struct zero_pieces *out, struct error *err)
{
    const struct file_row *row = files->files[file].row;

    *out = (struct zero_pieces){.file = file, .path = row->path};
    if (file_record_load(files->store->index, row->seq, &out->record, err) < 0)
        return error_wrap(err, "%s", row->path);
    return list_pieces(out->record, prefix, &out->by_name, err);
}

static void close_pieces(struct zero_pieces *pieces)
{
    table_release(&pieces->by_name);
    file_record_free(pieces->record);
}

static int add_part(struct zero_listing *listing, struct flat *flat,
                    const struct zero_pieces *pieces, size_t index, struct error *err)
{
    struct described_piece part = {.file = pieces->file, .piece = (uint32_t)index};

    if (!shape_elements(pieces->record->pieces[index].tensor.shape, &part.count) ||
        !checked_add(flat->left, part.count, &flat->left))
        return error_set(err, ERROR_BAD_FORMAT, "%s has too many elements", pieces->path);
    if (arena_reserve(listing->arena, &flat->parts, &flat->capacity, flat->count + 1, sizeof part,
                      err) < 0)
        return -1;
    flat->parts[flat->count++] = part;
    return 0;
}

/* Moves past `count` elements, or as many as are left. With `keep`, they become the next stretches
 * of the tensor in hand. */
static int take(struct zero_listing *listing, struct flat *flat, uint64_t count, bool keep,
                struct error *err)
{
    while (count > 0 && flat->next < flat->count) {
        struct described_piece *part = &flat->parts[flat->next], stretch = *part;

        stretch.count = min_u64(count, part->count);
        part->first += stretch.count;
        part->count -= stretch.count;
        flat->left -= stretch.count;
        flat->next += part->count == 0;
        count -= stretch.count;
        if (!keep || stretch.count == 0)
            continue;
        if (arena_reserve(listing->arena, &listing->stretches, &listing->stretch_capacity,
                          listing->stretch_count + 1, sizeof stretch, err) < 0)
            return -1;
        listing->stretches[listing->stretch_count++] = stretch;
    }
    return 0;
}

/* A later tensor replaces an earlier one of its name. */
static int add_tensor(struct zero_listing *listing, struct described_tensor tensor,
                      struct error *err)
{
    size_t place = listing->count;

    if (strlen(tensor.name) > LIMIT_TENSOR_NAME)
        return error_set(err, ERROR_TOO_LARGE, "a parameter's name has more than %d bytes",
                         LIMIT_TENSOR_NAME);
    if (!table_get_text(&listing->by_name, tensor.name, &place) &&
        (arena_reserve(listing->arena, &listing->tensors, &listing->capacity, ++listing->count,
                       sizeof tensor, err) < 0 ||
         table_put_text(&listing->by_name, tensor.name, place, err) < 0))
        return -1;
    listing->tensors[place] = tensor;
    return 0;
}

static enum dtype widened(enum dtype dtype)
{
    return dtype_is_castable(dtype) ? DTYPE_F32 : dtype;
}

/* Makes a tensor of the stretches in hand. */
static int add_stretches(struct zero_listing *listing, const struct zero_parameter *parameter,
                         enum dtype dtype, struct error *err)
{
    struct described_tensor tensor = {parameter->name, parameter->shape, widened(dtype),
                                      .of_stretches = true, .piece_count = listing->stretch_count};

    tensor.pieces = arena_copy(listing->arena, listing->stretches,
                               listing->stretch_count * sizeof *listing->stretches, err);
    listing->stretch_count = 0;
    return tensor.pieces ? add_tensor(listing, tensor, err) : -1;
}

/* Makes a tensor of one whole piece. */
static int add_whole(struct zero_listing *listing, const char *name,
                     const struct zero_pieces *pieces, size_t index, struct error *err)
{
    static const uint64_t origin[LIMIT_DIMS];
    const struct tensor *stored = &pieces->record->pieces[index].tensor;
    struct described_piece *box = arena_alloc(listing->arena, 1, sizeof *box, err);
    struct described_tensor tensor = {
        .dtype = widened(stored->dtype), .pieces = box, .piece_count = 1};

    if (!box || !(tensor.name = arena_strdup(listing->arena, name, err)) ||
        shape_copy(stored->shape, listing->arena, &tensor.shape, err) < 0)
        return -1;
    *box =
        (struct described_piece){pieces->file, (uint32_t)index, origin, .sizes = tensor.shape.dims};
    return add_tensor(listing, tensor, err);
}

static int refuse_size(const char *holder, uint64_t held, uint64_t wanted, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "%s holds %" PRIu64 " elements where the parameters take %" PRIu64
                     ", so the files are not those of one save",
                     holder, held, wanted);
}

/* Stage 3 has a flat for each rank, and the others one for each group. */
static int read_flats(struct zero_listing *listing, uint32_t rank, struct flat *flats,
                      struct error *err)
{
    const struct zero_state *state = listing->state;
    struct zero_pieces pieces;
    int rc = open_pieces(listing->files, listing->files->optimizers[rank], state->flat_prefix,
                         &pieces, err);
    size_t count = state->partitions_parameters ? pieces.by_name.count : state->group_count, index;

    for (size_t group = 0; rc == 0 && group < count; group++) {
        char name[sizeof "18446744073709551615"];

        snprintf(name, sizeof name, "%zu", group);
        if (table_get_text(&pieces.by_name, name, &index))
            rc = add_part(listing, &flats[state->partitions_parameters ? rank : group], &pieces,
                          index, err);
        else
            rc = error_set(err, ERROR_BAD_FORMAT, "%s lacks the tensor %s%s", pieces.path,
                           state->flat_prefix, name);
    }
    close_pieces(&pieces);
    return rc;
}

/* Each rank's part of that many elements, padding included. */
static uint64_t share_of(const struct zero_state *state, uint64_t elements)
{
    assert(state->ranks > 0);
    return div_ceil_u64(elements, state->ranks);
}

static uint64_t saturated_sum(uint64_t a, uint64_t b)
{
    return min_u64(a, UINT64_MAX - b) + b;
}

/* A group is padded to a multiple of twice the ranks, and may be saved with or without that. */
static int add_group(struct zero_listing *listing, const struct zero_group *group,
                     struct flat *flat, struct error *err)
{
    const struct zero_state *state = listing->state;
    const struct zero_parameter *end = group->parameters + group->count;
    uint64_t wanted = 0, used = 0;

    for (const struct zero_parameter *at = group->parameters; at < end; at++) {
        used = saturated_sum(wanted, at->elements);
        wanted = saturated_sum(used, at->padding);
    }
    if (used > flat->left ||
        share_of(state, div_ceil_u64(wanted, 2)) != share_of(state, div_ceil_u64(flat->left, 2)))
        return refuse_size("a flat group", flat->left, wanted, err);
    for (const struct zero_parameter *at = group->parameters; at < end; at++) {
        if (take(listing, flat, at->elements, true, err) < 0 ||
            take(listing, flat, at->padding, false, err) < 0 ||
            add_stretches(listing, at, DTYPE_F32, err) < 0)
            return -1;
    }
    return 0;
}

static int check_ranks_hold(const struct zero_listing *listing, const struct flat *flats,
                            struct error *err)
{
    const struct zero_state *state = listing->state;
    uint64_t wanted = 0;

    for (const struct zero_group *group = state->groups; group < state->groups + state->group_count;
         group++) {
        for (size_t i = 0; i < group->count; i++)
            wanted = saturated_sum(wanted, share_of(state, group->parameters[i].elements));
    }
    for (uint32_t rank = 0; rank < state->ranks; rank++) {
        if (flats[rank].left != wanted)
            return refuse_size(listing->files->files[listing->files->optimizers[rank]].row->path,
                               flats[rank].left, wanted, err);
    }
    return 0;
}

static int add_partitioned(struct zero_listing *listing, const struct zero_parameter *parameter,
                           struct flat *flats, struct error *err)
{
    const uint64_t share = share_of(listing->state, parameter->elements);
    uint64_t left = parameter->elements;

    for (uint32_t rank = 0; share > 0 && rank < listing->state->ranks; rank++) {
        uint64_t kept = min_u64(share, left);

        if (take(listing, &flats[rank], kept, true, err) < 0 ||
            take(listing, &flats[rank], share - kept, false, err) < 0)
            return -1;
        left -= kept;
    }
    return add_stretches(listing, parameter, DTYPE_F32, err);
}

static int add_trained(struct zero_listing *listing, struct error *err)
{
    const struct zero_state *state = listing->state;
    struct flat *flats =
        arena_alloc(listing->arena, max_u64(state->ranks, state->group_count), sizeof *flats, err);
    int rc = flats ? 0 : -1;

    for (uint32_t rank = 0; rc == 0 && rank < state->ranks; rank++)
        rc = read_flats(listing, rank, flats, err);
    if (rc == 0 && state->partitions_parameters)
        rc = check_ranks_hold(listing, flats, err);
    for (size_t i = 0; rc == 0 && i < state->group_count; i++) {
        const struct zero_group *group = &state->groups[i];

        if (!state->partitions_parameters)
            rc = add_group(listing, group, &flats[i], err);
        for (size_t k = 0; rc == 0 && state->partitions_parameters && k < group->count; k++)
            rc = add_partitioned(listing, &group->parameters[k], flats, err);
    }
    return rc;
}

/* Stage 3 has one fragment of each frozen parameter on every rank. The others have it whole. */
static int read_fragments(struct zero_listing *listing, uint32_t rank, struct flat *flats,
                          enum dtype *dtypes, struct error *err)
{
    const struct zero_group *frozen = &listing->state->frozen;
    struct zero_pieces pieces;
    int rc =
        open_pieces(listing->files, listing->files->models[rank], ZERO_FRAGMENTS, &pieces, err);

    for (size_t i = 0, index; rc == 0 && i < frozen->count; i++) {
        const char *name = frozen->parameters[i].name;

        if (!table_get_text(&pieces.by_name, name, &index)) {
            rc = error_set(err, ERROR_BAD_FORMAT, "%s lacks the frozen parameter '%.300s'",
                           pieces.path, name);
        } else if (listing->state->partitions_parameters) {
            dtypes[i] = pieces.record->pieces[index].tensor.dtype;
            rc = add_part(listing, &flats[i], &pieces, index, err);
        } else {
            rc = add_whole(listing, name, &pieces, index, err);
        }
    }
    close_pieces(&pieces);
    return rc;
}

static int add_frozen(struct zero_listing *listing, struct error *err)
{
    const struct zero_state *state = listing->state;
    const size_t count = state->frozen.count;
    struct flat *flats = arena_alloc(listing->arena, count, sizeof *flats, err);
    enum dtype *dtypes = arena_alloc(listing->arena, count, sizeof *dtypes, err);
    int rc = flats && dtypes ? 0 : -1;

    for (uint32_t rank = 0;
         rc == 0 && count > 0 && rank < (state->partitions_parameters ? state->ranks : 1); rank++)
        rc = read_fragments(listing, rank, flats, dtypes, err);
    for (size_t i = 0; rc == 0 && state->partitions_parameters && i < count; i++) {
        const struct zero_parameter *parameter = &state->frozen.parameters[i];

        /* The padding is less than one element for each rank. */
        if (flats[i].left < parameter->elements ||
            flats[i].left - parameter->elements >= state->ranks)
            return refuse_size(parameter->name, flats[i].left, parameter->elements, err);
        if (take(listing, &flats[i], parameter->elements, true, err) < 0)
            return -1;
        rc = add_stretches(listing, parameter, dtypes[i], err);
    }
    return rc;
}

/* A name with values of its own keeps them. */
static int add_aliases(struct zero_listing *listing, struct error *err)
{
    const struct zero_state *state = listing->state;

    for (const struct zero_alias *alias = state->aliases;
         alias < state->aliases + state->alias_count; alias++) {
        struct described_tensor tensor;
        size_t place;

        if (table_get_text(&listing->by_name, alias->name, NULL) ||
            !table_get_text(&listing->by_name, alias->target, &place))
            continue;
        tensor = listing->tensors[place];
        tensor.name = alias->name;
        if (add_tensor(listing, tensor, err) < 0)
            return -1;
    }
    return 0;
}

static int add_buffers(struct zero_listing *listing, const struct zero_pieces *module,
                       struct error *err)
{
    for (size_t i = 0, index; i < listing->state->buffer_count; i++) {
        const char *name = listing->state->buffers[i];

        if (table_get_text(&module->by_name, name, &index) &&
            add_whole(listing, name, module, index, err) < 0)
            return -1;
    }
    return 0;
}

/* Where nothing lists the frozen parameters, they are what the module has besides. Stage 3 leaves
 * them empty there. */
static int add_unlisted(struct zero_listing *listing, const struct zero_pieces *module,
                        struct name_sample *absent, struct error *err)
{
    for (size_t i = 0; !listing->state->lists_frozen && i < module->record->piece_count; i++) {
        const char *name = module->record->pieces[i].tensor.name;

        if (!text_starts_with(name, ZERO_MODULE))
            continue;
        name += strlen(ZERO_MODULE);
        if (table_get_text(&listing->by_name, name, NULL) || strstr(name, "_extra_state"))
            continue;
        if (!listing->state->partitions_parameters) {
            if (add_whole(listing, name, module, i, err) < 0)
                return -1;
        } else if ((name = arena_strdup(listing->arena, name, err))) {
            name_sample_add(absent, name);
        } else {
            return -1;
        }
    }
    return 0;
}

int zero_tensors_describe(const struct zero_state *state, const struct zero_files *files,
                          struct arena *arena, struct description *out, struct name_sample *absent,
                          struct error *err)
{
    struct zero_listing listing = {.state = state, .files = files, .arena = arena};
    struct zero_pieces module;
    int rc = -1;

    if (!(listing.tensors = arena_alloc(arena, 0, sizeof *listing.tensors, err)))
        return -1;
    if (open_pieces(files, files->models[0], ZERO_MODULE, &module, err) == 0 &&
        add_buffers(&listing, &module, err) == 0 && add_frozen(&listing, err) == 0 &&
        add_trained(&listing, err) == 0 && add_aliases(&listing, err) == 0)
        rc = add_unlisted(&listing, &module, absent, err);
    close_pieces(&module);
    table_release(&listing.by_name);
    out->tensors = listing.tensors;
    out->tensor_count = listing.count;
    return rc;
}
