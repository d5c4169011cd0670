/* Compressed blobs and their bases. Each index_* call is one transaction.
 *
 * A blob that is stored as a difference or a cast is a *dependant* of its one or two *bases*.
 *
 * 1. A base stays while it has a dependant, even if no file refers to it any more.
 * 2. The base of a difference has no base itself, and a cast is no base. So there is no cycle, and
 *    a read goes through two bases at most: from a cast to its master, and to that one's base. */
#ifndef STORAGE_INDEX_BASES_H
#define STORAGE_INDEX_BASES_H

#include "base/arena.h"
#include "storage/index/blobs.h"
#include "storage/index/db.h"

/* A base with those that are stored against it. */
struct blob_family {
    struct blob_row base; /* Its `seq` is 0 if there is none. */
    uint64_t dependants;
    uint64_t dependant_bytes, dependant_stored_bytes;
};

/* The family that a difference from `twin` would join: that of its base if it is a difference
 * itself, and none if it is a cast. Only the dependants that are differences are counted. */
int index_family_of(struct index *index, const struct digest *twin, struct blob_family *out,
                    struct error *err);

/* The family of the first base after that `seq` which no file refers to, and which has changed
 * since it was last judged. */
int index_family_unjudged(struct index *index, int64_t after, struct blob_family *out,
                          struct error *err);
/* Does nothing if the family has changed since it was read. */
int index_family_judged(struct index *index, const struct blob_family *family, struct error *err);

/* Zeroed, it is ready. The functions that take one add to it, in the arena. */
struct digest_list {
    struct digest *items;
    size_t count, capacity;
    uint64_t bytes; /* The plain size of those blobs. */
};

/* The dependants that a live version has; none if a file refers to the base again. */
int index_family_members(struct index *index, int64_t base, struct arena *arena,
                         struct digest_list *out, struct error *err);

/* Moves a blob to the durable object that `replacement` describes. Nothing changes, and *done is
 * false, if the blob has moved since `old` was read, if a base is gone or damaged, if rule 2 would
 * break, or if it is to be compressed and must stay raw (see compressions.h for `settled_at`). */
int index_blob_recode(struct index *index, const struct blob_row *old,
                      const struct blob_row *replacement, int64_t settled_at, bool *done,
                      struct error *err);
/* As `settled_at`, for a repair that has decoded the only copy: neither rule 2 nor a version that
 * should be raw may stand in its way. */
enum { RECODE_REGARDLESS = -1 };

int index_blob_mark_incompressible(struct index *index, int64_t blob, struct error *err);

/* For the index's other modules. */

/* A transaction of one statement that selects digests and sizes. */
int bases_load_digests(struct index *index, const char *sql, const struct db_value *args,
                       struct arena *arena, struct digest_list *out, struct error *err);

#define SQL_DEPENDS_ON(dependant, base)                                                            \
    "(" dependant ".base = " base " OR " dependant ".second_base = " base ")"
#define SQL_B_IS_BASE "EXISTS (SELECT 1 FROM blobs d WHERE " SQL_DEPENDS_ON("d", "b.seq") ")"

/* For WITH RECURSIVE. `needed` is the blobs that the query `seeds` lists, with all their bases.
 * CROSS JOIN keeps SQLite to the order written. */
#define SQL_NEEDED(seeds)                                                                          \
    "needed (seq) AS (" seeds " UNION SELECT u.seq FROM needed n CROSS JOIN blobs d"               \
    " CROSS JOIN blobs u WHERE d.seq = n.seq AND u.seq IN (d.base, d.second_base))"
/* `reached` pairs each blob that `seeds` lists with itself, and with each blob that needs it. */
#define SQL_REACHED(seeds)                                                                         \
    "reached (base, seq) AS (SELECT s.seq, s.seq FROM (" seeds ") s UNION SELECT x.base, d.seq"    \
    " FROM reached x CROSS JOIN blobs d WHERE " SQL_DEPENDS_ON("d", "x.seq") ")"

#endif
