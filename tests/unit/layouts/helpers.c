#include "tests/unit/layouts/helpers.h"

#include <stdio.h>

#include "reshard/coverage.h"
#include "tests/unit/check.h"

static struct arena arena;
static struct layout **layouts;
static size_t layout_count, layout_capacity;

int helpers_release(void **state)
{
    (void)state;
    while (layout_count > 0)
        layout_free(layouts[--layout_count]);
    layout_capacity = 0;
    arena_release(&arena);
    return 0;
}

struct arena *helpers_arena(void)
{
    return &arena;
}

static void *must(void *memory)
{
    if (!memory)
        check_fail("out of memory");
    return memory;
}

struct layout *keep_layout(struct layout *layout)
{
    struct error err;

    assert_ok(
        arena_reserve(&arena, &layouts, &layout_capacity, layout_count + 1, sizeof *layouts, &err));
    layouts[layout_count++] = layout;
    return layout;
}

struct bytes json_text(const char *format, ...)
{
    char text[4096];
    struct error err;
    va_list args;

    va_start(args, format);
    assert_in_range(vsnprintf(text, sizeof text, format, args), 0, sizeof text - 1);
    va_end(args);
    for (char *next = text; *next; next++)
        *next = (char)(*next == '\'' ? '"' : *next == '`' ? '\'' : *next);
    return (struct bytes){must(arena_strdup(&arena, text, &err)), strlen(text)};
}

struct layout *must_parse(struct bytes body)
{
    struct layout *layout;
    struct error err;

    assert_ok(layout_parse(body, &layout, &err));
    return keep_layout(layout);
}

struct layout *stored_copy(const struct layout *layout)
{
    struct buffer first = {0}, second = {0};
    struct layout *copy;
    struct error err;

    assert_ok(layout_serialize(layout, &first, &err));
    assert_ok(layout_deserialize((struct bytes){first.data, first.size}, &copy, &err));
    assert_ok(layout_serialize(copy, &second, &err));
    assert_int_equal(first.size, second.size);
    assert_memory_equal(first.data, second.data, first.size);
    buffer_release(&first);
    buffer_release(&second);
    return keep_layout(copy);
}

const char *shares_text(const struct layout *layout, const char *name, struct shape whole)
{
    const char *text = "";
    struct error err;

    for (uint32_t rank = 0; rank < layout_rank_count(layout); rank++) {
        char own[SELECTION_TEXT_SIZE];
        struct layout_share share;

        assert_ok(layout_share(layout, rank, name, whole, NULL, &arena, &share, &err));
        text = must(arena_format(&arena, &err, "%s%s%s", text, rank > 0 ? " " : "",
                                 share.held ? selection_text(share.selection, own) : "-"));
    }
    return text;
}

int place(const struct layout *layout, const char *name, const struct layout_piece *pieces,
          size_t count, struct layout_placement *out, struct error *err)
{
    return layout_place(layout,
                        &(struct layout_pieces){.name = name, .pieces = pieces, .count = count},
                        &arena, out, err);
}

static void check_covered(const struct layout_placement *placed)
{
    struct coverage coverage;
    struct error err;

    assert_ok(coverage_prove(placed->whole, placed->slices, placed->cover_count, &arena, &coverage,
                             &err));
    assert_true(coverage.verdict == COVERAGE_EXACT || placed->overlapping);
    assert_ok(coverage_find_hole(placed->whole, placed->slices, placed->cover_count, &arena,
                                 &coverage, &err));
    assert_int_equal(coverage.verdict, COVERAGE_EXACT);
}

void check_round_trip(const struct layout *layout, const char *name, struct shape whole)
{
    const uint32_t ranks = layout_rank_count(layout);
    struct error err;
    struct layout_share *shares = must(arena_alloc(&arena, ranks, sizeof *shares, &err));
    struct layout_piece *pieces = must(arena_alloc(&arena, ranks, sizeof *pieces, &err));
    uint32_t *groups = must(arena_alloc(&arena, ranks, sizeof *groups, &err));
    struct layout_placement placed;
    size_t count = 0;

    assert_ok(layout_replica_groups(layout, name, whole, NULL, ranks, groups, &err));
    for (uint32_t rank = ranks; rank-- > 0;) {
        assert_ok(layout_share(layout, rank, name, whole, NULL, &arena, &shares[rank], &err));
        assert_int_equal(shares[rank].held, groups[rank] != LAYOUT_NOT_HELD);
        if (!shares[rank].held)
            continue;
        pieces[count].rank = rank;
        assert_ok(selection_shape(shares[rank].selection, &arena, &pieces[count++].shape, &err));
    }
    assert_ok(place(layout, name, pieces, count, &placed, &err));
    assert_true(shape_equal(placed.whole, whole));
    for (size_t i = 0; i < count; i++) {
        uint32_t rank = pieces[i].rank;

        assert_true(selection_equal(placed.slices[placed.slice_of[i]], shares[rank].selection));
        for (size_t j = 0; j < i; j++)
            assert_int_equal(groups[rank] == groups[pieces[j].rank],
                             placed.slice_of[i] == placed.slice_of[j]);
    }
    check_covered(&placed);
}
