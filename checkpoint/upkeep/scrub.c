#include "checkpoint/upkeep/scrub.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/upkeep/damage.h"
#include "checkpoint/upkeep/state.h"
#include "storage/index/settings.h"

/* The slow scrub takes one step a tick, and rests between passes. */
enum { STEP_BYTES = 8 << 20, STEP_BLOBS = 256, HOUR_MS = 3600 * 1000, REST_MS = 7 * 24 * HOUR_MS };

static void log_findings(const struct damage *damage)
{
    for (size_t i = 0; i < damage->bad_count; i++)
        log_message(LOG_ERROR, "scrub: %s", damage->bad[i].reason);
}

static int summarise(struct store *store, const struct damage *damage, json_t **out,
                     struct error *err)
{
    json_t *damaged = NULL, *result;

    if (damage_describe(store, damage, &damaged, err) < 0)
        return -1;
    result = json_object();
    json_put(&result, "finished_at", json_time(clock_now_ms()));
    json_put(&result, "run", damage->run ? json_lossy_string(damage->run) : json_null());
    json_put(&result, "checked_blobs", json_integer((json_int_t)damage->checked_blobs));
    json_put(&result, "checked_bytes", json_integer((json_int_t)damage->checked_bytes));
    json_put(&result, "damaged", damaged);
    if (result)
        upkeep_record(store->upkeep, &store->upkeep->last_scrub, json_deep_copy(result));
    return json_take(result, out, err);
}

/* An unknown name is refused: a typing error must not read as a clean bill of health. */
static int resolve(struct store *store, const char *reference, struct damage *damage,
                   struct error *err)
{
    struct version *version = NULL;

    if (!damage->run)
        return reference ? error_set(err, ERROR_BAD_REQUEST, "version= needs run= beside it") : 0;
    if (!reference)
        return 0;
    if (version_open(store, damage->run, reference, NULL, &version, err) < 0)
        return -1;
    damage->version = version->row.seq;
    version_close(version);
    return 0;
}

static int check_run(struct store *store, struct damage *damage, struct error *err)
{
    struct audit_blobs blobs;

    if (index_blobs_of_run(store->index, damage->run, damage->version, &damage->arena, &blobs,
                           err) < 0)
        return -1;
    if (blobs.count == 0 && damage->version == 0)
        return error_set(err, ERROR_NOT_FOUND, "no run named '%s' has stored bytes", damage->run);
    for (size_t i = 0; i < blobs.count; i++) {
        if (damage_check(store, damage, &blobs.items[i], err) < 0)
            return -1;
        store->upkeep->scrubbed_bytes += blobs.items[i].size;
    }
    return 0;
}

int scrub_run(struct store *store, const char *run, const char *version, json_t **out,
              struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    struct damage damage = {.run = run};
    int rc;

    if (resolve(store, version, &damage, err) < 0)
        return -1;
    if (upkeep->scrubs++ == 0)
        upkeep->scrubbed_bytes = 0;
    rc = run ? check_run(store, &damage, err)
             : damage_check_all(store, &damage, &upkeep->scrubbed_bytes, err);
    log_findings(&damage);
    if (rc == 0)
        rc = summarise(store, &damage, out, err);
    upkeep->scrubs--;
    damage_release(&damage);
    return rc;
}

/* Where the slow scrub stands. It is kept in the index, so that restarts and replicas go on from
 * there. */
struct slow_scrub {
    uint64_t after;  /* The last blob checked; 0 between passes. */
    uint64_t due_at; /* Of the next pass, as wall time. */
};

static int load_slow_scrub(struct store *store, struct slow_scrub *out, struct error *err)
{
    char text[SETTING_SIZE];
    const char *space;

    if (index_setting_get(store->index, "scrub", text, err) < 0)
        return -1;
    space = strchr(text, ' ');
    if (!space || !text_parse_u64(text, (size_t)(space - text), &out->after) ||
        !text_parse_u64(space + 1, strlen(space + 1), &out->due_at))
        *out = (struct slow_scrub){0};
    return 0;
}

static int save_slow_scrub(struct store *store, struct slow_scrub scrub, struct error *err)
{
    char text[SETTING_SIZE];

    snprintf(text, sizeof text, "%" PRIu64 " %" PRIu64, scrub.after, scrub.due_at);
    return index_setting_put(store->index, "scrub", text, err);
}

/* Reports a pass of the slow scrub. Its steps marked the damaged blobs in the index as they
 * went. */
static int finish_pass(struct store *store, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    struct damage damage = {.checked_blobs = upkeep->slow_scrub_blobs,
                            .checked_bytes = upkeep->slow_scrub_bytes};
    struct audit_blobs marked = {0};
    json_t *result = NULL;
    int rc = index_blobs_damaged(store->index, &damage.arena, &marked, err);

    for (size_t i = 0; rc == 0 && i < marked.count; i++)
        rc = damage_add(&damage, &marked.items[i], "", err);
    if (rc == 0)
        rc = summarise(store, &damage, &result, err);
    json_decref(result);
    damage_release(&damage);
    return rc;
}

static int take_step(struct store *store, struct slow_scrub *scrub, struct error *err)
{
    struct damage damage = {0};
    struct audit_blobs page = {0};
    int rc = index_blobs_page(store->index, (int64_t)scrub->after, STEP_BLOBS, &damage.arena, &page,
                              err);

    for (size_t i = 0; rc == 0 && i < page.count && damage.checked_bytes < STEP_BYTES; i++) {
        rc = damage_check(store, &damage, &page.items[i], err);
        scrub->after = (uint64_t)page.items[i].seq;
    }
    log_findings(&damage);
    store->upkeep->slow_scrub_blobs += damage.checked_blobs;
    store->upkeep->slow_scrub_bytes += damage.checked_bytes;
    if (rc == 0 && damage.checked_blobs == page.count && page.count < STEP_BLOBS) {
        *scrub = (struct slow_scrub){.due_at = (uint64_t)(clock_now_ms() + REST_MS)};
        rc = finish_pass(store, err);
    }
    damage_release(&damage);
    return rc;
}

int scrub_slow_step(struct store *store, int64_t *due, struct error *err)
{
    struct upkeep *upkeep = store->upkeep;
    struct slow_scrub scrub;

    if (load_slow_scrub(store, &scrub, err) < 0)
        return -1;
    /* A pass is due further off than a whole rest only if the clock has been set back. */
    if (clock_now_ms() >= (int64_t)scrub.due_at ||
        (int64_t)scrub.due_at - clock_now_ms() > REST_MS + HOUR_MS) {
        if (!atomic_exchange(&upkeep->slow_scrub_running, true))
            upkeep->slow_scrub_bytes = upkeep->slow_scrub_blobs = 0;
        if (take_step(store, &scrub, err) < 0 || save_slow_scrub(store, scrub, err) < 0)
            return -1;
    }
    upkeep->slow_scrub_running = scrub.after != 0;
    *due = clock_steady_ms() + ((int64_t)scrub.due_at - clock_now_ms());
    return 0;
}
