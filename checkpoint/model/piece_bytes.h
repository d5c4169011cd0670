/* The questions about a model's pieces that their digests cannot answer. */
#ifndef CHECKPOINT_MODEL_PIECE_BYTES_H
#define CHECKPOINT_MODEL_PIECE_BYTES_H

#include "checkpoint/model/model.h"
#include "checkpoint/record/file_reader.h"

/* The fields are the module's own. */
struct piece_bytes {
    struct file_reader readers[2];
    struct arena arena;
};

/* Borrows the key, which may be empty. */
void piece_bytes_init(struct piece_bytes *bytes, struct store *store, struct bytes key);
void piece_bytes_release(struct piece_bytes *bytes);

/* Whether all elements of a piece are equal. `form` describes the piece. It is read up to its
 * first difference. */
int piece_bytes_constant(struct piece_bytes *bytes, struct model_piece piece,
                         const struct tensor *form, bool *out, struct error *err);

/* Whether two pieces of that form have the same elements. They are read up to their first
 * difference. */
int piece_bytes_equal(struct piece_bytes *bytes, struct model_piece a, struct model_piece b,
                      const struct tensor *form, bool *out, struct error *err);

/* Whether the slices of a tensor, and those of its other cut, agree wherever they share elements.
 * Only the shared elements are read, from each slice's first copy. */
int piece_bytes_agree(struct piece_bytes *bytes, const struct model_file *files,
                      const struct model_tensor *tensor, bool *out, struct error *err);

#endif
