/* One upload in flight: a file for an open version, or a whole version as one file or a tar.
 *
 * 1. upload_begin refuses whatever needs no byte of the body.
 * 2. What upload_finish acknowledges is durable.
 * 3. A refused upload leaves nothing behind. One that is cut off leaves its durable start, if it
 *    is a single file of known length.
 * 4. A request that continues a file must agree with every stored byte that it sends again.
 * 5. A body that is a delta is turned into the file's bytes first, so every other check sees those.
 *
 * One thread uses an upload at a time. Every call may block on the disk. */
#ifndef CHECKPOINT_UPLOAD_UPLOAD_H
#define CHECKPOINT_UPLOAD_UPLOAD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/account.h"
#include "base/buffer.h"
#include "base/digest.h"
#include "checkpoint/store.h"

struct commit_options;
struct upload;

/* What it points to is borrowed until upload_close. Names and the path are checked here. */
struct upload_request {
    const char *run; /* As names_parse_run spells it. */
    const char *version;
    const char *attempt; /* NULL if none was given. */
    const char *path;    /* Percent-decoded; NULL for a whole version. */
    int64_t length;      /* Of the body; -1 if it is not known. */
    bool ignore_crc;
    struct bytes key;                    /* Empty if none was given. */
    const struct digest *content_digest; /* The body's SHA-256; NULL if none was given. */
    const struct digest *file_digest; /* The same for the whole file, its stored start included. */

    bool has_rank; /* For one file; with a tar it is refused. */
    uint64_t rank;

    bool has_range; /* The body is bytes [range_start, range_total) of the file at `path`. */
    uint64_t range_start, range_total;

    bool is_delta;
    uint64_t delta_bytes; /* Of the whole file that the delta describes. */
    /* The version that the delta takes bytes from, which the caller may read; or both NULL. */
    const char *base_run, *base_reference;
    struct account_watch watch; /* Asked while the base is read. */

    /* For a whole version only. */
    const struct commit_options *commit;
    bool dry_run;
};

struct upload_result {
    bool created; /* False for a repeat or a dry run. */
    /* On success, the version's manifest or the file's entry. On failure NULL, or an object whose
     * members belong in the error's body: "received" or "missing_ranks". The caller ends it with
     * json_decref either way. */
    json_t *body;
};

/* The caller ends *out with upload_close. `result` starts zeroed and is written only on failure.
 * Continuing a file reads its stored start again, which takes as long as hashing it. */
int upload_begin(struct store *store, const struct upload_request *request, struct upload **out,
                 struct upload_result *result, struct error *err);
/* Takes the next bytes of the body. After a failure only upload_close may follow; the upload has
 * already let go of its buffers and rows, so the caller may drop the rest of the body first. */
int upload_feed(struct upload *upload, const void *data, size_t size, struct error *err);
/* Says that the whole body has arrived. A whole version is committed. */
int upload_finish(struct upload *upload, struct upload_result *result, struct error *err);
/* An upload that neither finished nor failed counts as cut off. Accepts NULL. */
void upload_close(struct upload *upload);

/* Takes a file, whole or not, out of an open version. With no `attempt` (NULL) it looks in the
 * attempt that has no name, or else in the only open one. */
int upload_delete_file(struct store *store, const char *run, const char *version,
                       const char *attempt, const char *path, struct error *err);

#endif
