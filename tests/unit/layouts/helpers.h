/* Layouts from text, and their answers as text. JSON is written with ' for ". */
#ifndef TESTS_UNIT_LAYOUTS_HELPERS_H
#define TESTS_UNIT_LAYOUTS_HELPERS_H

#include "layouts/source.h"

#define SHAPE(...)                                                                                 \
    ((struct shape){sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t),                          \
                    (uint64_t[]){__VA_ARGS__}})
#define PIECES(...)                                                                                \
    (struct layout_piece[]){__VA_ARGS__},                                                          \
        sizeof((struct layout_piece[]){__VA_ARGS__}) / sizeof(struct layout_piece)

/* Whatever these give lasts until helpers_release, which is each test's teardown. */
int helpers_release(void **state);
struct arena *helpers_arena(void);
struct layout *keep_layout(struct layout *layout);

/* A backquote stands for a real '. */
struct bytes json_text(const char *format, ...) PRINTF_LIKE(1, 2);
struct layout *must_parse(struct bytes body);
/* The layout after a trip through its stored form, which must give the same bytes again. */
struct layout *stored_copy(const struct layout *layout);

/* Every rank's selection, as in "[0:2] [2:4] -", where a dash is a rank that holds none. */
const char *shares_text(const struct layout *layout, const char *name, struct shape whole);
int place(const struct layout *layout, const char *name, const struct layout_piece *pieces,
          size_t count, struct layout_placement *out, struct error *err);
/* Cuts a tensor for every rank, places the pieces again, and checks that both directions, the
 * replica groups and the coverage proof agree. */
void check_round_trip(const struct layout *layout, const char *name, struct shape whole);

#endif
