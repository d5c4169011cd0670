#include "checkpoint/catalog/version.h"

#include "base/mem.h"
#include "checkpoint/names.h"
#include "storage/lease.h"
#include "storage/reads.h"

/* A version may be deleted or replaced between being found and being leased. The reference then
 * means another one, or none, so it is looked up again. */
static int find_and_lease(struct version *version, const char *run, const char *reference,
                          const char *attempt, bool notes, struct error *err)
{
    enum { TRIES = 16 };
    enum version_via via;

    for (int i = 0; i < TRIES; i++) {
        if (index_version_find(version->store->index, run, reference, attempt, &version->row, &via,
                               err) < 0)
            return -1;
        version->moving = via == VIA_TAG || via == VIA_LATEST;
        /* This comes first, so that a version that the lease finds alive is spared. */
        if (notes && via == VIA_ID)
            reads_note(version->store->storage, version->row.seq);
        if (lease_take(version->store->storage, version->row.seq, &version->lease, err) == 0)
            return 0;
        if (err->kind != ERROR_NOT_FOUND)
            return -1;
    }
    return error_set(err, ERROR_UNAVAILABLE, "'%s' of run '%s' keeps changing; try again",
                     reference, run);
}

static int open_leased(struct store *store, const char *run, const char *reference,
                       const char *attempt, bool notes, struct version **out, struct error *err)
{
    struct version *version;

    if (names_check_reference(reference, err) < 0 ||
        (attempt && names_check_attempt(attempt, err) < 0))
        return -1;
    version = mem_alloc(1, sizeof *version, err);
    if (!version)
        return -1;
    version->store = store;
    atomic_init(&version->references, 1);
    if (find_and_lease(version, run, reference, attempt, notes, err) < 0) {
        free(version);
        return -1;
    }
    *out = version;
    return 0;
}

int version_open(struct store *store, const char *run, const char *reference, const char *attempt,
                 struct version **out, struct error *err)
{
    return open_leased(store, run, reference, attempt, false, out, err);
}

int version_open_for_reader(struct store *store, const char *run, const char *reference,
                            const char *attempt, struct version **out, struct error *err)
{
    return open_leased(store, run, reference, attempt, true, out, err);
}

int version_open_unleased(struct store *store, const struct version_row *row, struct version **out,
                          struct error *err)
{
    struct version *version = mem_alloc(1, sizeof *version, err);

    if (!version)
        return -1;
    version->store = store;
    version->row = *row;
    atomic_init(&version->references, 1);
    *out = version;
    return 0;
}

struct version *version_retain(struct version *version)
{
    atomic_fetch_add(&version->references, 1);
    return version;
}

void version_close(struct version *version)
{
    if (!version || atomic_fetch_sub(&version->references, 1) > 1)
        return;
    lease_release(version->lease);
    free(version);
}

int version_require_committed(const struct version *version, struct error *err)
{
    if (version->row.state == VERSION_COMMITTED)
        return 0;
    return error_set_code(err, CODE_NOT_COMMITTED,
                          "version '%s' of run '%s' is still open, so it has files but no views; "
                          "POST its /commit first",
                          version->row.name, version->row.run);
}

int version_find_file(const struct version *version, const char *path, struct arena *arena,
                      struct file_row *out, struct error *err)
{
    if (names_is_in_git(path))
        return error_set(err, ERROR_NOT_FOUND, "the files of a .git folder are not served");
    return index_file_find(version->store->index, version->row.seq, path, arena, out, err);
}

int version_list_files(const struct version *version, struct arena *arena,
                       const struct file_row **out, size_t *count, struct error *err)
{
    struct file_row *rows = NULL;
    size_t listed = 0, kept = 0;

    if (index_files_list(version->store->index, version->row.seq, arena, &rows, &listed, err) < 0)
        return -1;
    for (size_t i = 0; i < listed; i++) {
        if (rows[i].state == FILE_WHOLE)
            rows[kept++] = rows[i];
    }
    *out = rows;
    *count = kept;
    return 0;
}
