/* The scalars and strings that a manifest repeats. */
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/commit/proof.h"
#include "formats/mindspore/utf32.h"
#include "layouts/source.h"
#include "reshard/cast.h"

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

int proof_read_value(const struct piece *piece, json_t **out, struct error *err)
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

static int collect_value(struct proof *proof, const char *name, const struct piece *piece,
                         struct error *err)
{
    size_t bytes = strlen(name) + piece->tensor.bytes;
    json_t *value;

    if (json_object_get(proof->values, name))
        return 0;
    if (json_object_size(proof->values) == VALUES_MAX ||
        proof->value_bytes + bytes > VALUE_BYTES_MAX || !piece->value) {
        proof->values_left_out = true;
        return 0;
    }
    if (proof_read_value(piece, &value, err) < 0)
        return -1;
    if (value && json_object_set_new(proof->values, name, value) < 0)
        return error_no_memory(err);
    proof->value_bytes += value ? bytes : 0;
    return 0;
}

int proof_collect_values(struct proof *proof, const struct proof_file *file,
                         const struct file_record *record, struct error *err)
{
    const struct version_source *source = &file->source;
    bool renames = source->rank != RANK_NONE && layout_renames(proof->builder.layout);
    struct arena names = {0};
    size_t skipped = 0;
    int rc = 0;

    for (size_t i = 0; rc == 0 && !record->map.seal && i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];
        const char *name = piece->tensor.name;

        if (skipped < source->skipped_count && source->skipped[skipped] == i) {
            skipped++;
            continue;
        }
        if (piece->tensor.shape.ndim > 0 || tensor_is_opaque(&piece->tensor))
            continue;
        if (renames)
            rc = layout_global_name(proof->builder.layout, (uint32_t)source->rank, name, &names,
                                    &name, err);
        if (rc == 0)
            rc = collect_value(proof, name, piece, err);
    }
    arena_release(&names);
    return rc;
}
