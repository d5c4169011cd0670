#include "checkpoint/commit/zero_module.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "checkpoint/record/file_reader.h"
#include "formats/pytorch/zero.h"
#include "reshard/cast.h"
#include "storage/blobs/reader.h"

enum { HEAD_ELEMENTS = 256 };

/* The first elements of a dense piece. */
struct piece_head {
    struct file_reader *reader;
    const struct file_map *map;
    uint64_t location;
    enum dtype dtype;
    size_t count;
    uint8_t bytes[HEAD_ELEMENTS * sizeof(double)];
};

static int read_head(void *context, struct error *err)
{
    struct piece_head *head = context;
    const size_t size = head->count * (dtype_bits(head->dtype) / 8);
    struct bytes window;

    for (size_t done = 0; done < size; done += window.size) {
        if (file_reader_window(head->reader, head->map, head->location + done, size - done, &window,
                               err) < 0)
            return -1;
        memcpy(head->bytes + done, window.data, window.size);
    }
    return 0;
}

static void cast_head(struct piece_head *head, enum dtype dtype)
{
    const struct cast cast = cast_choose(head->dtype, 0, dtype);
    const struct piece_head before = *head;

    if (cast.run)
        cast.run(before.bytes, head->bytes, head->count);
    head->dtype = dtype;
}

static bool heads_differ(struct piece_head *merged, struct piece_head *module)
{
    float ours[HEAD_ELEMENTS], theirs[HEAD_ELEMENTS];

    cast_head(merged, module->dtype);
    cast_head(merged, DTYPE_F32);
    cast_head(module, DTYPE_F32);
    memcpy(ours, merged->bytes, sizeof ours);
    memcpy(theirs, module->bytes, sizeof theirs);
    for (size_t i = 0; i < merged->count; i++) {
        if (islessgreater(ours[i], theirs[i]))
            return true;
    }
    return false;
}

/* How many elements the slice has if it begins the tensor, else 0. Each slice is a stretch. */
static uint64_t leading_elements(struct selection slice)
{
    uint64_t count = 1;

    for (uint32_t dim = 0; dim < slice.ndim; dim++) {
        if (slice.axes[dim].count == 0 || slice.axes[dim].intervals->start > 0)
            return 0;
        count *= selection_axis_length(slice.axes[dim]);
    }
    return count;
}

static int compare_piece(struct file_reader *reader, const struct model *merged,
                         const struct file_record *record, const struct piece *piece, bool *differs,
                         struct error *err)
{
    const struct model_tensor *tensor =
        model_find(merged, piece->tensor.name + strlen(ZERO_MODULE));

    if (!tensor || piece->strides || tensor->strides || !dtype_is_castable(piece->tensor.dtype) ||
        !dtype_is_castable(tensor->tensor.dtype) ||
        !shape_equal(piece->tensor.shape, tensor->tensor.shape))
        return 0;

    const size_t count = min_u64(leading_elements(tensor->slices->selection), HEAD_ELEMENTS);
    const struct model_piece first = model_slice_piece(merged, tensor, 0, RANK_NONE);
    struct piece_head ours = {reader, &first.file->map, first.location,
                              tensor->stored_dtype ? tensor->stored_dtype : tensor->tensor.dtype,
                              .count = count};
    struct piece_head theirs = {reader, &record->map, piece->location, piece->tensor.dtype,
                                .count = count};

    if (blob_guard(read_head, &ours, err) < 0 || blob_guard(read_head, &theirs, err) < 0)
        return -1;
    *differs = heads_differ(&ours, &theirs);
    return 0;
}

int zero_module_differs(struct store *store, const struct model *merged,
                        const struct file_row *model_file, bool *out, struct error *err)
{
    struct file_record *record;
    struct file_reader reader;
    int rc = 0;

    if (file_record_load(store->index, model_file->seq, &record, err) < 0)
        return error_wrap(err, "%s", model_file->path);
    file_reader_init(&reader, store, (struct bytes){0});
    *out = false;
    for (size_t i = 0; rc == 0 && !*out && i < record->piece_count; i++) {
        if (text_starts_with(record->pieces[i].tensor.name, ZERO_MODULE))
            rc = compare_piece(&reader, merged, record, &record->pieces[i], out, err);
    }
    file_reader_release(&reader);
    file_record_free(record);
    return rc;
}
