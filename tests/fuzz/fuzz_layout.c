/* Every reader of layouts/, on the same bytes. A layout that is accepted must survive being stored,
 * and whatever it cuts must be placed again as the same tensor. */
#include "base/checked.h"
#include "formats/weight_index.h"
#include "layouts/mindspore/mindformers.h"
#include "layouts/mindspore/strategy.h"
#include "layouts/name_map.h"
#include "layouts/pytorch/dcp.h"
#include "layouts/source.h"
#include "reshard/coverage.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_RANKS = 64 };

static const uint64_t dims[] = {24, 12};
static const char *const names[] = {"w", "h.1.w", "adam_m.w", "accu_grads.w"};

/* Many inputs ask for what cannot be. That is a finding only if it is blamed on the server. */
static bool succeeded(int rc, const struct error *err)
{
    assert(rc == 0 ||
           (err->message[0] && err->kind != ERROR_NO_MEMORY && err->kind != ERROR_DAMAGED));
    return rc == 0;
}

static void cut_and_place(const struct layout *layout, const char *name, struct shape whole,
                          struct arena *arena)
{
    const uint32_t ranks = (uint32_t)min_u64(layout_rank_count(layout), MOST_RANKS);
    struct layout_piece pieces[MOST_RANKS];
    struct selection selections[MOST_RANKS];
    struct layout_pieces in = {.name = name, .pieces = pieces};
    struct layout_placement placed;
    struct coverage coverage;
    uint32_t groups[MOST_RANKS];
    struct error err;

    if (!succeeded(layout_replica_groups(layout, name, whole, NULL, ranks, groups, &err), &err))
        return;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct layout_share share;

        if (!succeeded(layout_share(layout, rank, name, whole, NULL, arena, &share, &err), &err))
            return;
        assert(share.held == (groups[rank] != LAYOUT_NOT_HELD));
        if (!share.held)
            continue;
        selections[in.count] = share.selection;
        pieces[in.count].rank = rank;
        fuzz_require(selection_shape(share.selection, arena, &pieces[in.count++].shape, &err),
                     &err);
    }
    /* Sharding metadata may list too few boxes, which is for a commit to refuse. */
    if (in.count == 0 || !succeeded(layout_place(layout, &in, arena, &placed, &err), &err) ||
        placed.saved_whole || layout_kind(layout) >= LAYOUT_DCP ||
        ranks < layout_rank_count(layout))
        return;
    assert(shape_equal(placed.whole, whole));
    for (size_t i = 0; i < in.count; i++)
        assert(selection_equal(placed.slices[placed.slice_of[i]], selections[i]));
    fuzz_require(
        coverage_find_hole(whole, placed.slices, placed.cover_count, arena, &coverage, &err), &err);
    assert(coverage.verdict == COVERAGE_EXACT);
}

static void write_and_read(const struct layout *layout, enum strategy_form form)
{
    struct buffer written = {0};
    struct layout *again = NULL;
    struct error err;

    if (succeeded(strategy_write(layout, form, &written, &err), &err)) {
        fuzz_require(layout_parse((struct bytes){written.data, written.size}, &again, &err), &err);
        assert(layout_rank_count(again) == layout_rank_count(layout));
        assert(layout_tensor_count(again) == layout_tensor_count(layout));
    }
    layout_free(again);
    buffer_release(&written);
}

static void exercise(struct layout *layout)
{
    struct buffer stored = {0};
    struct layout *restored = NULL;
    struct arena arena = {0};
    struct error err;

    if (succeeded(layout_fit(layout, &(struct layout_job){0}, &err), &err)) {
        fuzz_require(layout_serialize(layout, &stored, &err), &err);
        fuzz_require(layout_deserialize((struct bytes){stored.data, stored.size}, &restored, &err),
                     &err);
        assert(layout_rank_count(restored) == layout_rank_count(layout));
        for (size_t i = 0; i < COUNT_OF(names); i++)
            for (uint32_t ndim = 0; ndim <= COUNT_OF(dims); ndim++)
                cut_and_place(restored, names[i], (struct shape){ndim, dims}, &arena);
        write_and_read(layout, STRATEGY_PROTOBUF);
        write_and_read(layout, STRATEGY_JSON);
    }
    arena_release(&arena);
    buffer_release(&stored);
    layout_free(restored);
    layout_free(layout);
}

static void read_as_layouts(struct bytes input)
{
    const struct tensor piece = {.name = "w", .shape = {2, dims}};
    enum strategy_file_kind kind;
    struct layout *layout;
    struct error err;

    fuzz_require(strategy_identify(input, &kind, &err), &err);
    if (succeeded(layout_parse(input, &layout, &err), &err))
        exercise(layout);
    if (succeeded(mindformers_parse(input, &layout, &err), &err) && layout)
        exercise(layout);
    fuzz_require(dcp_layout_new(&layout, &err), &err);
    if (succeeded(dcp_layout_add(layout, 0, input, &piece, 1, &err), &err))
        exercise(layout);
    else
        layout_free(layout);
}

static void read_as_maps(struct bytes input)
{
    struct weight_index index = {0};
    struct name_map *map = NULL;
    struct renaming renaming;
    struct arena arena = {0};
    struct error err;

    if (succeeded(name_map_parse(input, &map, &err), &err))
        succeeded(name_map_apply(map, names, COUNT_OF(names), (struct role_lookup){0}, &arena,
                                 &renaming, &err),
                  &err);
    if (succeeded(weight_index_parse(input, &index, &err), &err))
        assert(weight_index_file(&index, index.entries[0].tensor));
    weight_index_release(&index);
    name_map_free(map);
    arena_release(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_layouts((struct bytes){data, size});
    read_as_maps((struct bytes){data, size});
    return 0;
}
