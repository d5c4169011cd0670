/* The commands that work on a store with no server. */
#include <inttypes.h>

#include "checkpoint/upkeep/export.h"
#include "checkpoint/upkeep/fsck.h"
#include "server/commands.h"

static int open_offline(const struct settings *settings, struct store **out, struct error *err)
{
    struct store_options options = settings->store;

    options.read_only = !options.repair;
    return store_open(&options, out, err);
}

int command_fsck(const struct settings *settings, struct error *err)
{
    struct store *store = NULL;
    uint64_t problems = 0;

    if (open_offline(settings, &store, err) < 0)
        return -1;
    int rc = (settings->store.repair ? fsck_repair : fsck_run)(store, stdout, &problems, err);

    store_close(store);
    if (rc == 0 && problems > 0)
        return error_set(err, ERROR_DAMAGED, "the store has %" PRIu64 " problem%s", problems,
                         problems == 1 ? "" : "s");
    return rc;
}

int command_export(const struct settings *settings, struct error *err)
{
    struct store *store = NULL;

    if (open_offline(settings, &store, err) < 0)
        return -1;
    int rc = export_run(store, settings->operands[0], settings->operands[1], stdout, err);

    store_close(store);
    return rc;
}
