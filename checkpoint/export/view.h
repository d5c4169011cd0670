/* A view: one download, compiled to a byte plan before any weight is read.
 *
 * 1. Its size, ETag and file name follow from the index alone (and from config.json, for an
 *    engine), so they are the same after a restart and on every replica.
 * 2. The ETag covers everything that decides the bytes.
 * 3. It retains its version, so a deletion meanwhile takes nothing from it.
 * 4. Whatever can be refused is refused by view_open. Reading fails only for damage, I/O or memory.
 *
 * The plan is built once and shared through the cache. A view adds what is one request's own: the
 * lease, the keys and a reader. One thread uses it at a time. */
#ifndef CHECKPOINT_EXPORT_VIEW_H
#define CHECKPOINT_EXPORT_VIEW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/digest.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/plan/request.h"

struct view;

/* It lasts as long as its view. */
struct view_info {
    uint64_t size;
    /* 64 hex digits with no quotes. Empty under an output key: such bytes differ on every
     * request, so they have no ranges either and must be read once, in order. */
    char etag[DIGEST_HEX_SIZE];
    const char *file_name; /* No slash; any other UTF-8 that a user chose. */
    const char *content_type;
    const char *tensor_dtype, *tensor_shape; /* For VIEW_TENSOR, else NULL; the shape is "2,3". */
    const char *version_id;                  /* Empty for an open version. */
    bool moving; /* The version, or that of config=, was found through "latest" or a tag. */
};

/* For VIEW_FILE, VIEW_FILES_TAR, VIEW_WEIGHTS, VIEW_WEIGHTS_TAR and VIEW_TENSOR. An open version
 * gives only its uploaded files. The view copies what it needs of `request` and retains `version`.
 * The caller ends *out with view_close, which accepts NULL. */
int view_open(struct version *version, const struct view_request *request, struct view **out,
              struct error *err);
void view_close(struct view *view);

const struct view_info *view_info(const struct view *view);

/* Fails with "moving_name" unless the request has only ever meant these bytes, so that an earlier
 * download can be continued. `reference` is how the request named the version. */
int view_check_resumable(struct view *view, const char *reference, struct error *err);
/* To be called before the bytes are sent. The files of an open version may change before it is
 * committed, and view_check_resumable must then know that somebody has the earlier ones. */
void view_note_download(struct view *view);

/* Turns the view, before its first read, into the form of checked_blocks.h, with that form's size
 * and an ETag of its own. The seed is the CRC-32 of `label`, the tensor's dtype and its shape. */
void view_add_checksums(struct view *view, const char *label);

/* Says that no byte at or past `end` will be read, which bounds read-ahead for a range. */
void view_expect_end(struct view *view, uint64_t end);
/* Fills `out` with exactly the bytes [offset, offset + size), which must lie inside the view.
 * Reading in order, in blocks of some hundred KiB, is fastest. ERROR_DAMAGED if stored bytes are
 * missing or wrong; the content of `out` must then not be sent. */
int view_read(struct view *view, uint64_t offset, void *out, size_t size, struct error *err);

/* The SHA-256 of the whole view, read once per ETag and then kept in the index.
 * ERROR_BAD_REQUEST if the view has no ETag. */
int view_sha256(struct view *view, struct digest *out, struct error *err);

#endif
