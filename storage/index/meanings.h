/* Which names have stood for more than one thing, so that no download is resumed through them.
 *
 * A name belongs to a scope: a run or a kind of document. A version's name, a tag and "latest" mean
 * an id, a document's name means a digest, and VERSION/PATH means the ETag of a file that was read
 * while its version was open. A name's row is never removed, not even with its run: a client may
 * come back with half a file at any time, and only that row can then show that the name has been
 * given again. This costs the index about 100 bytes for each commit. Each index_* call is one
 * transaction. */
#ifndef STORAGE_INDEX_MEANINGS_H
#define STORAGE_INDEX_MEANINGS_H

#include "base/buffer.h"
#include "storage/index/db.h"
#include "storage/index/documents.h"

/* No run has such a name. */
const char *meanings_document_scope(enum document_kind kind);

/* Says what the name stands for from now on. */
int meanings_note(struct db *db, const char *scope, const char *name, struct bytes meaning,
                  struct error *err);
int meanings_note_id(struct db *db, const char *run, const char *name, const char *id,
                     struct error *err);
/* Does not wait for the disk. */
int index_meaning_note(struct index *index, const char *scope, const char *name,
                       struct bytes meaning, struct error *err);

/* Whether the name was noted with two meanings or, unless `now` is empty, with another than that.
 */
int index_name_was_reused(struct index *index, const char *scope, const char *name,
                          struct bytes now, bool *out, struct error *err);

#endif
