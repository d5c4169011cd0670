/* A committed version as the Hugging Face folder that the hub protocol serves: an uploaded one as
 * it is, and the files of `pack=hf` for anything else. */
#ifndef CHECKPOINT_EXPORT_PACKS_HUB_H
#define CHECKPOINT_EXPORT_PACKS_HUB_H

#include "base/arena.h"
#include "checkpoint/export/view.h"

struct hub_file {
    const char *path;
    uint64_t size;
    char etag[DIGEST_HEX_SIZE];   /* That of the file's view. */
    char sha256[DIGEST_HEX_SIZE]; /* Empty until checksums_fill finds it. */
};

/* Every file, ordered by path, in `arena`. */
int hub_folder_list(struct version *version, struct arena *arena, struct hub_file **files,
                    size_t *count, struct error *err);
/* As view_open, for one file of that list; ERROR_NOT_FOUND if it has no such path. */
int hub_folder_open(struct version *version, const char *path, struct view **out,
                    struct error *err);

#endif
