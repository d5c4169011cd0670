#include "base/glob_index.h"

#include <stdbool.h>
#include <string.h>

#include "base/mem.h"

/* Stands for what some patterns have in common so far. Its label is either a run of plain bytes
 * or one star. */
struct glob_node {
    const char *label;
    size_t label_size;
    size_t ends;  /* The first pattern that ends here, or GLOB_INDEX_NONE. */
    size_t first; /* The first pattern that ends here or below. */
    const struct glob_node *star;
    const struct glob_node *children; /* Those with plain labels. */
    const char *initials;             /* The first byte of each child's label. */
    size_t child_count;
};

struct placed_pattern {
    const char *text;
    size_t place;
};

static int compare_patterns(const void *left, const void *right)
{
    const struct placed_pattern *a = left, *b = right;
    int order = strcmp(a->text, b->text);

    return order != 0 ? order : (a->place > b->place) - (a->place < b->place);
}

/* How many of the sorted patterns have the first one's byte at `at`. */
static size_t count_alike(const struct placed_pattern *patterns, size_t count, size_t at)
{
    size_t alike = 1;

    while (alike < count && patterns[alike].text[at] == patterns[0].text[at])
        alike++;
    return alike;
}

static size_t label_size(const char *first, const char *last)
{
    size_t size = 0;

    while (first[size] && first[size] != '*' && first[size] == last[size])
        size++;
    return size > 0 ? size : 1;
}

/* Builds what lies below a node, from sorted patterns that agree in their first `at` bytes. */
static int grow(struct glob_node *node, const struct placed_pattern *patterns, size_t count,
                size_t at, struct arena *arena, struct error *err)
{
    struct glob_node *children;
    size_t branches = 0;
    size_t start = 0;
    char *initials;

    node->first = node->ends = patterns[0].text[at] ? GLOB_INDEX_NONE : patterns[0].place;
    if (node->ends != GLOB_INDEX_NONE)
        start = count_alike(patterns, count, at);
    for (size_t i = start; i < count; i += count_alike(patterns + i, count - i, at))
        branches++;
    if (branches == 0)
        return 0;
    node->children = children = arena_alloc(arena, branches, sizeof *children, err);
    node->initials = initials = arena_alloc(arena, branches, 1, err);
    if (!children || !initials)
        return -1;
    while (start < count) {
        size_t alike = count_alike(patterns + start, count - start, at);
        const char *label = patterns[start].text + at;
        struct glob_node *child = &children[*label == '*' ? branches - 1 : node->child_count];

        if (*label == '*')
            node->star = child;
        else
            initials[node->child_count++] = *label;
        child->label = label;
        child->label_size = label_size(label, patterns[start + alike - 1].text + at);
        if (grow(child, patterns + start, alike, at + child->label_size, arena, err) < 0)
            return -1;
        if (child->first < node->first)
            node->first = child->first;
        start += alike;
    }
    return 0;
}

int glob_index_build(const char *const *patterns, size_t count, struct arena *arena,
                     struct glob_index *out, struct error *err)
{
    struct placed_pattern *sorted;
    struct glob_node *root;
    int rc;

    *out = (struct glob_index){0};
    if (count == 0)
        return 0;
    root = arena_alloc(arena, 1, sizeof *root, err);
    sorted = root ? mem_alloc(count, sizeof *sorted, err) : NULL;
    if (!sorted)
        return -1;
    for (size_t i = 0; i < count; i++)
        sorted[i] = (struct placed_pattern){patterns[i], i};
    qsort(sorted, count, sizeof *sorted, compare_patterns);
    rc = grow(root, sorted, count, 0, arena, err);
    mem_free(sorted);
    if (rc == 0)
        out->root = root;
    return rc;
}

struct glob_search {
    const char *end; /* Of the text. */
    size_t best;
    glob_index_visit *visit; /* If set, it gets every match, and none ends the search early. */
    void *context;
};

static void note_match(struct glob_search *search, size_t place)
{
    if (place >= search->best)
        return;
    if (search->visit)
        search->visit(search->context, place);
    else
        search->best = place;
}

static const struct glob_node *child_for(const struct glob_node *node, const char *at,
                                         const char *end)
{
    for (size_t i = 0; i < node->child_count; i++) {
        const struct glob_node *child = &node->children[i];

        if (node->initials[i] != *at)
            continue;
        if (child->label_size > (size_t)(end - at) ||
            memcmp(child->label, at, child->label_size) != 0)
            return NULL;
        return child;
    }
    return NULL;
}

static void search_after_star(struct glob_search *search, const struct glob_node *star,
                              const char *from);

/* Follows plain labels down from a node, along the text at `start`. The text after the last star
 * begins at `from`. As in glob_match, what stands between two stars counts only at its first
 * place, so no star of the tree is entered twice. */
static void descend(struct glob_search *search, const struct glob_node *node, const char *from,
                    const char *start)
{
    for (const char *at = start; node && node->first < search->best;) {
        if (at == search->end)
            note_match(search, node->ends);
        if (node->star && memmem(from, (size_t)(at - from), start, (size_t)(at - start)) == start)
            search_after_star(search, node->star, at);
        node = child_for(node, at, search->end);
        at += node ? node->label_size : 0;
    }
}

static void search_after_star(struct glob_search *search, const struct glob_node *star,
                              const char *from)
{
    note_match(search, star->ends);
    for (const char *at = from; at <= search->end && star->first < search->best; at++)
        descend(search, star, from, at);
}

size_t glob_index_find(struct glob_index index, const char *text)
{
    struct glob_search search = {text + strlen(text), GLOB_INDEX_NONE, NULL, NULL};

    descend(&search, index.root, text, text);
    return search.best;
}

void glob_index_each(struct glob_index index, const char *text, glob_index_visit *visit,
                     void *context)
{
    struct glob_search search = {text + strlen(text), GLOB_INDEX_NONE, visit, context};

    descend(&search, index.root, text, text);
}
