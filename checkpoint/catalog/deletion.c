#include "checkpoint/catalog/deletion.h"

#include "checkpoint/names.h"
#include "storage/index/versions.h"

int deletion_run(struct store *store, const struct deletion *deletion, uint64_t *freed_bytes,
                 struct error *err)
{
    struct version_target target = {deletion->run, deletion->version, deletion->attempt,
                                    deletion->open_only, deletion->precondition};

    if (target.name && !names_is_id(target.name) && names_check("version", target.name, err) < 0)
        return error_wrap(err, "delete a version by its own name or id");
    if (target.attempt && names_check_attempt(target.attempt, err) < 0)
        return -1;
    return index_versions_delete(store->index, &target, deletion->dry_run ? freed_bytes : NULL,
                                 err);
}
