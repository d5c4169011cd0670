/* A committed version as the Hugging Face folder that the hub protocol serves: the uploaded one if
 * loaders read that rightly, and otherwise the files of `pack=hf`. A model of an uploaded folder
 * that has a file past the store's hub_file_bytes is served in shards. */
#ifndef CHECKPOINT_EXPORT_PACKS_HUB_H
#define CHECKPOINT_EXPORT_PACKS_HUB_H

#include "base/arena.h"
#include "checkpoint/export/view.h"

struct hub_file {
    const char *path;
    uint64_t size;
    char etag[DIGEST_HEX_SIZE];   /* That of the file's view. */
    char sha256[DIGEST_HEX_SIZE]; /* Empty until hub_digests_fill finds it. */
};

/* Every file, ordered by path, in `arena`. */
int hub_folder_list(struct version *version, struct arena *arena, struct hub_file **files,
                    size_t *count, struct error *err);
/* As view_open, for one file of that list; ERROR_NOT_FOUND if it has no such path. If `model`
 * is not NULL, the folder is that model's `pack=hf`. */
int hub_folder_open(struct version *version, const char *model, const char *path, struct view **out,
                    struct error *err);

#endif
