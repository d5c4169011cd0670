/* The SHA-256 of the hub's files, for listings that must not wait for them.
 *
 * A client lists a folder before it downloads. So a listing reads only a little itself, and one
 * background thread reads the rest. Digests are kept in the index, where those of all views are.
 * Threads may share the queue. */
#ifndef CHECKPOINT_EXPORT_PACKS_HUB_DIGESTS_H
#define CHECKPOINT_EXPORT_PACKS_HUB_DIGESTS_H

#include "checkpoint/export/packs/hub.h"

struct hub_digests;

int hub_digests_new(struct hub_digests **out, struct error *err);
/* Gives up what is queued or half read. Accepts NULL. */
void hub_digests_free(struct hub_digests *queue);

/* Sets `sha256` in those of the version's files whose digest is known or quick to compute. If any
 * is left empty, the version is queued. */
int hub_digests_fill(struct version *version, struct hub_file *files, size_t count,
                     struct error *err);
/* Sets `sha256` in every file, however long that takes. */
int hub_digests_complete(struct version *version, struct hub_file *files, size_t count,
                         struct error *err);
/* Queues the version unless the digest of its file with that ETag is known. */
int hub_digests_prepare(struct version *version, const char *etag, struct error *err);

#endif
