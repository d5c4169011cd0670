#include "checkpoint/model/description.h"

#include "base/limits.h"
#include "layouts/message.h"
#include "proto/description.pb-c.h"

static size_t words_per_piece(bool of_stretches, size_t ndim)
{
    return 2 + (of_stretches ? 2 : 2 * ndim);
}

static int encode_tensor(const struct described_tensor *tensor, struct arena *arena,
                         Described__Tensor *out, struct error *err)
{
    const uint32_t ndim = tensor->shape.ndim;
    uint64_t *word;

    out->name = (char *)tensor->name;
    out->dims = (uint64_t *)tensor->shape.dims;
    out->n_dims = ndim;
    out->dtype = tensor->dtype;
    out->of_runs = tensor->of_stretches;
    out->n_pieces = tensor->piece_count * words_per_piece(tensor->of_stretches, ndim);
    out->pieces = word = arena_alloc(arena, out->n_pieces, sizeof *word, err);
    for (size_t i = 0; word && i < tensor->piece_count; i++) {
        const struct described_piece *piece = &tensor->pieces[i];

        *word++ = piece->file;
        *word++ = piece->piece;
        if (tensor->of_stretches) {
            *word++ = piece->first;
            *word++ = piece->count;
        }
        for (uint32_t k = 0; !tensor->of_stretches && k < 2 * ndim; k++)
            *word++ = k < ndim ? piece->offsets[k] : piece->sizes[k - ndim];
    }
    return word ? 0 : -1;
}

int description_encode(const struct description *description, struct arena *arena,
                       struct bytes *out, struct error *err)
{
    Described__Description message = DESCRIBED__DESCRIPTION__INIT;
    struct arena scratch = {0};
    uint8_t *packed = NULL;
    int rc;

    message.n_tensors = description->tensor_count;
    message.tensors =
        message_array(&described__tensor__descriptor, message.n_tensors, &scratch, err);
    rc = message.tensors ? 0 : -1;
    for (size_t i = 0; rc == 0 && i < message.n_tensors; i++)
        rc = encode_tensor(&description->tensors[i], &scratch, message.tensors[i], err);
    if (rc == 0)
        packed = arena_alloc(arena, described__description__get_packed_size(&message), 1, err);
    if (packed)
        *out = (struct bytes){packed, described__description__pack(&message, packed)};
    arena_release(&scratch);
    return packed ? 0 : -1;
}

static int refuse_damaged(struct error *err)
{
    return error_set(err, ERROR_DAMAGED,
                     "the index's description of this model is damaged; restore it from a backup");
}

static int decode_tensor(const Described__Tensor *from, struct arena *arena,
                         struct described_tensor *out, struct error *err)
{
    const size_t words = words_per_piece(from->of_runs, from->n_dims);
    const size_t count = from->n_pieces / words;
    struct described_piece *pieces = arena_alloc(arena, count, sizeof *pieces, err);

    if (!pieces)
        return -1;
    if (from->n_dims > LIMIT_DIMS || from->dtype >= DTYPE_COUNT || from->n_pieces % words != 0)
        return refuse_damaged(err);
    for (size_t i = 0; i < count; i++) {
        const uint64_t *word = from->pieces + i * words;

        pieces[i] = (struct described_piece){.file = (uint32_t)word[0], .piece = (uint32_t)word[1]};
        if (from->of_runs) {
            pieces[i].first = word[2];
            pieces[i].count = word[3];
        } else {
            pieces[i].offsets = word + 2;
            pieces[i].sizes = word + 2 + from->n_dims;
        }
    }
    *out = (struct described_tensor){from->name,
                                     {(uint32_t)from->n_dims, from->dims},
                                     (enum dtype)from->dtype,
                                     from->of_runs,
                                     pieces,
                                     count};
    return 0;
}

int description_decode(struct bytes encoded, struct arena *arena, struct description *out,
                       struct error *err)
{
    Described__Description *message = NULL;
    struct described_tensor *tensors;

    if (message_unpack(&described__description__descriptor, encoded, SIZE_MAX, arena, &message,
                       err) < 0)
        return -1;
    if (!message)
        return refuse_damaged(err);
    tensors = arena_alloc(arena, message->n_tensors, sizeof *tensors, err);
    if (!tensors)
        return -1;
    for (size_t i = 0; i < message->n_tensors; i++) {
        if (decode_tensor(message->tensors[i], arena, &tensors[i], err) < 0)
            return -1;
    }
    *out = (struct description){.tensors = tensors, .tensor_count = message->n_tensors};
    return 0;
}
