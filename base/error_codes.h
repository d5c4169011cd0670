/* Every code that a client may match on, as X(name, text, kind). The text never changes.
 *
 * Each kind has a code of its own name, for causes that need no more exact one. A text stands
 * twice where one cause is of two kinds. A test holds docs/api.md against this table. */
#ifndef BASE_ERROR_CODES_H
#define BASE_ERROR_CODES_H

/* clang-format off */
#define ERROR_CODES(X)                                                  \
    X(BAD_REQUEST, "bad_request", BAD_REQUEST)                          \
    X(BAD_NAME, "bad_name", BAD_REQUEST)                                \
    X(BAD_PATH, "bad_path", BAD_REQUEST)                                \
    X(METHOD_NOT_ALLOWED, "method_not_allowed", BAD_REQUEST)            \
    X(MOVING_NAME_WRITTEN, "moving_name", BAD_REQUEST)                  \
    X(RANGE_NOT_SATISFIABLE, "range_not_satisfiable", BAD_REQUEST)      \
    X(REPEATED_PARAMETER, "repeated_parameter", BAD_REQUEST)            \
    X(RESERVED_NAME, "reserved_name", BAD_REQUEST)                      \
    X(UNKNOWN_PARAMETER, "unknown_parameter", BAD_REQUEST)              \
    X(UNAUTHORIZED, "unauthorized", UNAUTHORIZED)                       \
    X(FORBIDDEN, "forbidden", FORBIDDEN)                                \
    X(FOREIGN_HOST, "foreign_host", FORBIDDEN)                          \
    X(FOREIGN_ORIGIN, "foreign_origin", FORBIDDEN)                      \
    X(KEY_REQUIRED, "key_required", FORBIDDEN)                          \
    X(WRONG_KEY, "wrong_key", FORBIDDEN)                                \
    X(NOT_FOUND, "not_found", NOT_FOUND)                                \
    X(NO_ROUTE, "no_route", NOT_FOUND)                                  \
    X(CONFLICT, "conflict", CONFLICT)                                   \
    X(ALREADY_COMMITTED, "already_committed", CONFLICT)                 \
    X(ATTEMPT_REQUIRED, "attempt_required", CONFLICT)                   \
    X(BAD_BASE, "bad_base", CONFLICT)                                   \
    X(BAD_STRATEGY, "bad_strategy", CONFLICT)                           \
    X(CANNOT_RESUME, "cannot_resume", CONFLICT)                         \
    X(CONFIG_AMBIGUOUS, "config_ambiguous", CONFLICT)                   \
    X(DUPLICATE_TENSOR, "duplicate_tensor", CONFLICT)                   \
    X(EXTERNAL_INDEX, "external_index", CONFLICT)                       \
    X(INCREMENTAL_BASE, "incremental_base", CONFLICT)                   \
    X(INCOMPLETE, "incomplete", CONFLICT)                               \
    X(LATEST_MOVED, "latest_moved", CONFLICT)                           \
    X(LAYOUT_MISMATCH, "layout_mismatch", CONFLICT)                     \
    X(LAYOUT_REQUIRED, "layout_required", CONFLICT)                     \
    X(LOOKS_UNSPLIT, "looks_unsplit", CONFLICT)                         \
    X(MISSING_FILES, "missing_files", CONFLICT)                         \
    X(MISSING_RANKS, "missing_ranks", CONFLICT)                         \
    X(MISSING_TENSORS, "missing_tensors", CONFLICT)                     \
    X(MIXED_ATTEMPTS, "mixed_attempts", CONFLICT)                       \
    X(MIXED_STEPS, "mixed_steps", CONFLICT)                             \
    X(MOVING_NAME, "moving_name", CONFLICT)                             \
    X(MODEL_REQUIRED, "model_required", CONFLICT)                       \
    X(NAME_CLASH, "name_clash", CONFLICT)                               \
    X(NAME_TAKEN, "name_taken", CONFLICT)                               \
    X(NEWER_FORMAT, "newer_format", CONFLICT)                           \
    X(NOT_COMMITTED, "not_committed", CONFLICT)                         \
    X(NO_FILES_MATCH, "no_files_match", CONFLICT)                       \
    X(NO_WEIGHTS, "no_weights", CONFLICT)                               \
    X(OTHER_ATTEMPT, "other_attempt", CONFLICT)                         \
    X(OTHER_BYTES, "other_bytes", CONFLICT)                             \
    X(PATH_CLASH, "path_clash", CONFLICT)                               \
    X(PRECONDITION_FAILED, "precondition_failed", CONFLICT)             \
    X(RANK_REQUIRED, "rank_required", CONFLICT)                         \
    X(RANKS_REQUIRED, "ranks_required", CONFLICT)                       \
    X(REPLICAS_DIFFER, "replicas_differ", CONFLICT)                     \
    X(TAGGED, "tagged", CONFLICT)                                       \
    X(UNEXPECTED_RANK, "unexpected_rank", CONFLICT)                     \
    X(UNFINISHED_SAVE, "unfinished_save", CONFLICT)                     \
    X(UNMERGED_TENSORS, "unmerged_tensors", CONFLICT)                   \
    X(UNVERIFIED, "unverified", CONFLICT)                               \
    X(UPLOAD_ENDED, "upload_ended", CONFLICT)                           \
    X(UPLOAD_INTERRUPTED, "upload_interrupted", CONFLICT)               \
    X(UPLOAD_IN_PROGRESS, "upload_in_progress", CONFLICT)               \
    X(VERSION_CHANGING, "version_changing", CONFLICT)                   \
    X(TOO_LARGE, "too_large", TOO_LARGE)                                \
    X(BAD_FORMAT, "bad_format", BAD_FORMAT)                             \
    X(BAD_PATH_IN_TAR, "bad_path", BAD_FORMAT)                          \
    X(CRC_MISMATCH, "crc_mismatch", BAD_FORMAT)                         \
    X(DIGEST_MISMATCH, "digest_mismatch", BAD_FORMAT)                   \
    X(MISSING_STAGE, "missing_stage", BAD_FORMAT)                       \
    X(NOT_WEIGHTS, "not_weights", BAD_FORMAT)                           \
    X(PATH_CLASH_IN_TAR, "path_clash", BAD_FORMAT)                      \
    X(REPEATED_PATH, "repeated_path", BAD_FORMAT)                       \
    X(IMPOSSIBLE, "impossible", IMPOSSIBLE)                             \
    X(CONFIG_MISMATCH, "config_mismatch", IMPOSSIBLE)                   \
    X(CONFIG_REQUIRED, "config_required", IMPOSSIBLE)                   \
    X(FUSED_ORDER, "fused_order", IMPOSSIBLE)                           \
    X(MISSING_TENSOR, "missing_tensor", IMPOSSIBLE)                     \
    X(NOTHING_SELECTED, "nothing_selected", IMPOSSIBLE)                 \
    X(UNKNOWN_MODEL, "unknown_model", IMPOSSIBLE)                       \
    X(UNKNOWN_QUANTIZATION, "unknown_quantization", IMPOSSIBLE)         \
    X(UNKNOWN_TENSOR, "unknown_tensor", IMPOSSIBLE)                     \
    X(UNAVAILABLE, "unavailable", UNAVAILABLE)                          \
    X(BLOBS_UNAVAILABLE, "blobs_unavailable", UNAVAILABLE)              \
    X(BUSY, "busy", UNAVAILABLE)                                        \
    X(DRAINING, "draining", UNAVAILABLE)                                \
    X(INDEX_UNAVAILABLE, "index_unavailable", UNAVAILABLE)              \
    X(NOT_READY, "not_ready", UNAVAILABLE)                              \
    X(OUTCOME_UNKNOWN, "outcome_unknown", UNAVAILABLE)                  \
    X(NO_SPACE, "no_space", NO_SPACE)                                   \
    X(NO_MEMORY, "no_memory", NO_MEMORY)                                \
    X(IO, "io_error", IO)                                               \
    X(DAMAGED, "damaged", DAMAGED)
/* clang-format on */

#endif
