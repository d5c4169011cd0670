/* Lists of runs and versions, as the API shows them. The caller ends each *out with json_decref. */
#ifndef CHECKPOINT_CATALOG_LISTING_H
#define CHECKPOINT_CATALOG_LISTING_H

#include <jansson.h>

#include "checkpoint/store.h"

struct page {
    size_t limit;      /* At least 1. */
    const char *after; /* The last reply's `next`, or NULL. */
    bool limited;      /* The client chose the limit. */
};

/* {"runs", "next"}, by name. `run_glob`, which may be NULL, hides the runs that it does not match.
 */
int listing_runs(struct store *store, const char *run_glob, struct page page, json_t **out,
                 struct error *err);
/* {"versions", "tags", "next"}: open attempts first, then commits, the newest first.
 * ERROR_NOT_FOUND if the run has no version. */
int listing_versions(struct store *store, const char *run, struct page page, json_t **out,
                     struct error *err);
/* {"versions"}: every attempt that was never committed. */
int listing_open(struct store *store, json_t **out, struct error *err);
/* {RUN: {"seconds", "nan"}}: when each run last committed, and the NaNs in the last weights that
 * were measured, or -1. `run_glob` is as above. */
int listing_last_commits(struct store *store, const char *run_glob, json_t **out,
                         struct error *err);

#endif
