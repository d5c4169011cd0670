#include "checkpoint/survey/naming.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/paths.h"

/* Whether it comes before every other model of its folder, but for variants of the same stem. */
static bool leads_folder(const struct candidate_list *list, const struct candidate *candidate)
{
    for (const struct candidate *other = list->items; other < list->items + list->count; other++) {
        if (other == candidate || strcmp(other->home, candidate->home) != 0)
            continue;
        /* A ZeRO folder goes by its own name, also where it is not the main model. */
        if (candidate->pickled && other->kind == CANDIDATE_ZERO)
            return false;
        if (!(other->pickled && candidate->kind == CANDIDATE_ZERO) &&
            !(other->stem && other->stem == candidate->stem &&
              other->pickled == candidate->pickled) &&
            (candidate->pickled || !other->pickled) &&
            grouping_precedence(other) <= grouping_precedence(candidate))
            return false;
    }
    return true;
}

/* Training state, and a pickle in one rank's folder, must not pass for the folder's model. */
static bool keeps_own_name(const struct candidate *candidate)
{
    return candidate->pickled && (candidate->aside || (candidate->kind == CANDIDATE_LOOSE &&
                                                       path_folder_size(candidate_path(candidate)) >
                                                           strlen(candidate->home)));
}

static const char *plain_name(const struct candidate_list *list, const struct candidate *candidate,
                              struct arena *arena, struct error *err)
{
    const char *variant = candidate->variant ? candidate->variant : "", *dot = *variant ? "." : "";
    const char *home = candidate->home, *stem = candidate->stem;
    int stem_size;

    if (*home && !keeps_own_name(candidate) && leads_folder(list, candidate))
        return arena_format(arena, err, "%.*s%s%s", (int)strlen(home) - 1, home, dot, variant);
    if (!stem && candidate->kind == CANDIDATE_LOOSE && candidate->file_count == 1) {
        stem = text_base_name(candidate_path(candidate));
        stem_size = (int)(strchr(stem, '.') ? (size_t)(strrchr(stem, '.') - stem) : strlen(stem));
        /* Each rank may have a pickle of that name. */
        if (candidate->pickled)
            return arena_copy(arena, candidate_path(candidate),
                              (size_t)(stem - candidate_path(candidate)) + (size_t)stem_size, err);
    } else if (!stem && candidate->index && candidate->aside) {
        stem = text_base_name(candidate->index->path);
        stem_size = (int)strcspn(stem, ".");
    } else if (candidate->pickled && stem && strcmp(stem, HF_DEFAULT_STEM) == 0 &&
               !leads_folder(list, candidate)) {
        stem = "pytorch_model";
        stem_size = (int)strlen(stem);
    } else {
        stem = stem ? stem : HF_DEFAULT_STEM;
        stem_size = (int)strlen(stem);
    }
    return arena_format(arena, err, "%s%.*s%s%s", home, stem_size, stem, dot, variant);
}

int naming_run(struct candidate_list *list, struct arena *arena, struct error *err)
{
    struct table taken = {0};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < list->count; i++) {
        struct candidate *candidate = &list->items[i];
        const char *name = plain_name(list, candidate, arena, err);

        if (name && (!*name || table_get_text(&taken, name, NULL)))
            name = candidate_path(candidate);
        while (name && table_get_text(&taken, name, NULL))
            name = arena_format(arena, err, "%s~", name);
        candidate->name = name;
        rc = name ? table_put_text(&taken, name, i, err) : -1;
    }
    table_release(&taken);
    return rc;
}
