/* What a view would hold, and how two versions differ, as the API shows them.
 * The caller ends each *out with json_decref. */
#ifndef CHECKPOINT_REPORT_REPORT_H
#define CHECKPOINT_REPORT_REPORT_H

#include <jansson.h>

#include "checkpoint/catalog/listing.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/plan/request.h"

/* {"tensors": [{"name", "dtype", "shape", "bytes"}], "next"}, by name, for VIEW_TENSOR_LIST.
 * Copies that differ and a missing key do not stop a listing. */
int report_tensors(struct version *version, const struct view_request *request, struct page page,
                   json_t **out, struct error *err);

/* For VIEW_PLAN. Lists hold tensor names unless shown otherwise; only "tensors" is paged.
 * If the page is limited, the other lists of tensors are cut short, and "counts" has their lengths.
 *
 *   {"bytes", "file_name", "format", "ranks", "tensor_count", "source_ranks": [R],
 *    "split", "copied", "padded", "cast", "fused", "added", "renamed": {stored: new},
 *    "dropped", "drop_reasons": {name: why}, "missing",
 *    "unmatched_patterns": [glob], "unmatched_rename_rules": [key], "not_resharded": [path],
 *    "replica_groups": [{"tensor_count", "tensors", "groups": [[R]]}], "counts": {list: length},
 *    "tensors": [{"name", "dtype", "shape", "bytes",
 *                 "parts": [{"source": stored name, "shape": whole shape, "selection": S,
 *                            "differs", "slices": [{"selection": S, "ranks": [R], "read"}]}]}],
 *    "next"}
 *
 * A pack adds "files": [{"path", "bytes"}], and pack=ranks leaves out what varies by rank.
 * A selection S has one list of [start, end] pairs per dimension; an index past the whole shape
 * is padding. A fused tensor has several parts, and one that an engine adds has none. */
int report_plan(struct version *version, const struct view_request *request, struct page page,
                json_t **out, struct error *err);

/* {"nan", "inf", "tensors": [{"name", "nan", "inf", "max_abs", "norm", "weight"}], "next"} for
 * VIEW_STATS. The totals cover every page. */
int report_stats(struct version *version, const struct view_request *request, struct page page,
                 json_t **out, struct error *err);

/* {"added", "removed", "changed", "unchanged"} for VIEW_DIFF: "added" is what `version` has and
 * the version of request->other lacks. It reads weights only where digests cannot settle it.
 * stats=true adds "changes", for which it reads both sides of every changed tensor. */
int report_diff(struct version *version, const struct view_request *request, json_t **out,
                struct error *err);

/* {"id", "path", "bytes", "parts": [{"offset", "bytes", "sha256", "head_crc32"}]} for a file of a
 * committed version, from its record alone. An encrypted file has no parts. */
int report_file_digests(struct version *version, const char *path, json_t **out, struct error *err);

#endif
