/* One tar member's description, gathered from its header and the extensions before it.
 * For this folder only. */
#ifndef FORMATS_TAR_MEMBER_H
#define FORMATS_TAR_MEMBER_H

#include "formats/tar/block.h"

enum tar_member_kind { TAR_MEMBER_FILE, TAR_MEMBER_LINK, TAR_MEMBER_IGNORED };

/* A zeroed member is ready. */
struct tar_member {
    enum tar_member_kind kind;
    struct buffer path, target; /* Before tar_member_finish, empty unless an extension set them. */
    uint64_t size;              /* Of the data that follows the header. */
    bool has_size, is_sparse;
};

/* Takes the data of a PAX header, or of a GNU long name or long link. */
int tar_member_extend(struct tar_member *member, enum tar_type type, struct bytes data,
                      struct error *err);
/* Completes the member from its own header, whose size field held `size`. It normalises the paths,
 * and refuses what a version cannot hold. */
int tar_member_finish(struct tar_member *member, const uint8_t *block, uint64_t size,
                      struct error *err);
/* Leaves it zeroed. */
void tar_member_release(struct tar_member *member);

#endif
