#include "checkpoint/commit/values.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "formats/mindspore/utf32.h"
#include "layouts/source.h"
#include "reshard/cast.h"
#include "storage/index/files.h"

/* A quantized model may have a scalar for each layer; a manifest stays small all the same. */
enum { VALUES_MAX = 4096, VALUE_BYTES_MAX = 1 << 20 };
enum { NOT_UTF8 = 0xff };

static json_t *real_of(const struct piece *piece)
{
    struct cast cast = cast_choose(piece->tensor.dtype, piece->tensor.flags, DTYPE_F64);
    double value;

    if (cast.run)
        cast.run(piece->value, (uint8_t *)&value, 1);
    else
        memcpy(&value, piece->value, sizeof value);
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

static json_t *integer_of(const struct piece *piece, bool is_signed)
{
    unsigned bits = dtype_bits(piece->tensor.dtype);
    uint64_t value = 0;

    memcpy(&value, piece->value, bits / 8);
    if (is_signed && bits < 64 && value >> (bits - 1))
        value |= UINT64_MAX << bits;
    if (!is_signed && value > INT64_MAX)
        return json_sprintf("%llu", (unsigned long long)value);
    return json_integer((json_int_t)value);
}

/* JSON readers refuse a NUL inside a string, so one is shown as U+FFFD. */
static int string_of(const struct piece *piece, json_t **out, struct error *err)
{
    struct buffer text = {0};
    int rc = utf32_to_utf8(&text, (struct bytes){piece->value, piece->tensor.bytes}, err);

    for (size_t i = 0; i < text.size; i++)
        text.data[i] = text.data[i] ? text.data[i] : NOT_UTF8;
    if (rc == 0)
        rc = json_take(json_lossy_string(buffer_text(&text)), out, err);
    buffer_release(&text);
    return rc;
}

int values_read(const struct piece *piece, json_t **out, struct error *err)
{
    *out = NULL;
    if (!piece->value || piece->tensor.flags & TENSOR_INT4)
        return 0;
    switch (piece->tensor.dtype) {
    case DTYPE_STR:
        return string_of(piece, out, err);
    case DTYPE_BOOL:
        return json_take(json_boolean(piece->value[0]), out, err);
    case DTYPE_I8:
    case DTYPE_I16:
    case DTYPE_I32:
    case DTYPE_I64:
        return json_take(integer_of(piece, true), out, err);
    case DTYPE_U8:
    case DTYPE_U16:
    case DTYPE_U32:
    case DTYPE_U64:
        return json_take(integer_of(piece, false), out, err);
    default:
        return dtype_is_castable(piece->tensor.dtype) ? json_take(real_of(piece), out, err) : 0;
    }
}

int values_add(struct values *values, const char *name, const struct piece *piece,
               struct error *err)
{
    size_t bytes = strlen(name) + piece->tensor.bytes;
    json_t *value;

    if (!values->by_name && json_take(json_object(), &values->by_name, err) < 0)
        return -1;
    if (json_object_get(values->by_name, name))
        return 0;
    if (json_object_size(values->by_name) == VALUES_MAX ||
        values->bytes + bytes > VALUE_BYTES_MAX || !piece->value) {
        values->left_out = true;
        return 0;
    }
    if (values_read(piece, &value, err) < 0)
        return -1;
    if (value && json_object_set_new(values->by_name, name, value) < 0)
        return error_no_memory(err);
    values->bytes += value ? bytes : 0;
    return 0;
}

int values_collect(struct values *values, const struct layout *layout,
                   const struct model_source *source, const struct file_record *record,
                   struct error *err)
{
    bool renames = source->rank != RANK_NONE && layout_renames(layout);
    struct arena names = {0};
    size_t skipped = 0;
    int rc = 0;

    for (size_t i = 0; rc == 0 && !record->map.encryption && i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        const char *name = piece->tensor.name;

        if (skipped < source->skipped_count && source->skipped[skipped] == i) {
            skipped++;
            continue;
        }
        if (piece->tensor.shape.ndim > 0 || tensor_is_opaque(&piece->tensor))
            continue;
        if (renames)
            rc = layout_global_name(layout, (uint32_t)source->rank, name, &names, &name, err);
        if (rc == 0)
            rc = values_add(values, name, piece, err);
    }
    arena_release(&names);
    return rc;
}

int values_finish(const struct values *values, struct warnings *warnings, json_t **out,
                  struct error *err)
{
    if (values->left_out &&
        warnings_add(warnings, err, "values_left_out",
                     "some scalars or strings are too many or too long for the manifest; "
                     "they can be read as tensors") < 0)
        return -1;
    return json_take(values->by_name ? json_incref(values->by_name) : json_object(), out, err);
}

void values_release(struct values *values)
{
    json_decref(values->by_name);
}
