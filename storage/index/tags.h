/* Rows of `tags`. Each call is one transaction. A tag's ETag is the id of its version. */
#ifndef STORAGE_INDEX_TAGS_H
#define STORAGE_INDEX_TAGS_H

#include "storage/index/versions.h"

struct tag_row {
    char name[NAME_SIZE];
    char version[NAME_SIZE];
};

/* Points the tag at the committed version that `reference` means, and describes that in *out.
 * A version of the tag's name, even an open one, is ERROR_CONFLICT. */
int index_tag_put(struct index *index, const char *run, const char *tag, const char *reference,
                  struct precondition precondition, struct version_row *out, bool *created,
                  struct error *err);
int index_tag_get(struct index *index, const char *run, const char *tag, struct version_row *out,
                  struct error *err);
int index_tag_delete(struct index *index, const char *run, const char *tag,
                     struct precondition precondition, struct error *err);
int index_tags_list(struct index *index, const char *run, struct arena *arena,
                    struct tag_row **rows, size_t *count, struct error *err);

#endif
