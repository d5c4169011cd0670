#include "formats/pytorch/rebuild.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"

static const struct {
    const char *name;    /* After "torch." */
    const char *storage; /* The class of its typed storage, if it has one. */
    enum dtype dtype;
    unsigned size;
} TYPES[] = {
    {"float32", "FloatStorage", DTYPE_F32, 4},
    {"bfloat16", "BFloat16Storage", DTYPE_BF16, 2},
    {"float16", "HalfStorage", DTYPE_F16, 2},
    {"float64", "DoubleStorage", DTYPE_F64, 8},
    {"int64", "LongStorage", DTYPE_I64, 8},
    {"int32", "IntStorage", DTYPE_I32, 4},
    {"int16", "ShortStorage", DTYPE_I16, 2},
    {"int8", "CharStorage", DTYPE_I8, 1},
    {"uint8", "ByteStorage", DTYPE_U8, 1},
    {"uint8", "storage.UntypedStorage", DTYPE_U8, 1},
    {"uint8", "UntypedStorage", DTYPE_U8, 1},
    {"bool", "BoolStorage", DTYPE_BOOL, 1},
    {"complex64", "ComplexFloatStorage", DTYPE_C64, 8},
    {"complex128", "ComplexDoubleStorage", DTYPE_C128, 16},
    {"uint16", NULL, DTYPE_U16, 2},
    {"uint32", NULL, DTYPE_U32, 4},
    {"uint64", NULL, DTYPE_U64, 8},
    {"float8_e4m3fn", NULL, DTYPE_F8_E4M3, 1},
    {"float8_e5m2", NULL, DTYPE_F8_E5M2, 1},
    {"float8_e8m0fnu", NULL, DTYPE_F8_E8M0, 1},
    {"float8_e4m3fnuz", NULL, DTYPE_F8_E4M3FNUZ, 1},
    {"float8_e5m2fnuz", NULL, DTYPE_F8_E5M2FNUZ, 1},
    {"qint8", "QInt8Storage", DTYPE_NONE, 1},
    {"quint8", "QUInt8Storage", DTYPE_NONE, 1},
    {"qint32", "QInt32Storage", DTYPE_NONE, 4},
    {"quint4x2", "QUInt4x2Storage", DTYPE_NONE, 1},
    {"quint2x4", "QUInt2x4Storage", DTYPE_NONE, 1},
};

static const char UNKNOWN_KIND[] = "is a kind of tensor that only PyTorch can rebuild";

/* Parameters and subclasses are wrapped around the call that makes the tensor. */
enum { MOST_WRAPPERS = 4 };

static bool is(const char *text, const char *other)
{
    return text && other && !strcmp(text, other);
}

static const char *inside_torch(const struct pickle_value *value)
{
    const char *name = pickle_global(value);

    return name && text_starts_with(name, "torch.") ? name + strlen("torch.") : NULL;
}

enum dtype torch_dtype(const struct pickle_value *value)
{
    const char *name = inside_torch(value);

    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (is(name, TYPES[i].name))
            return TYPES[i].dtype;
    return DTYPE_NONE;
}

/* The length is checked first, since the memo can supply one long text again and again. */
static const char *short_text(const struct pickle_value *value)
{
    return value && value->count <= UINT8_MAX ? pickle_text(value) : NULL;
}

bool rebuild_is_source(const struct pickle_value *id)
{
    return is(short_text(pickle_item(id->items[0], 0)), "module");
}

int rebuild_storage(const struct pickle_value *id, struct rebuilt_storage *out, struct error *err)
{
    const struct pickle_value *fields = id->items[0], *view = pickle_item(fields, 5);
    const char *class_name = inside_torch(pickle_item(fields, 1));
    const char *key = short_text(pickle_item(fields, 2));
    uint64_t count = 0, first = 0, viewed = 0, bytes = 0;
    size_t type = 0;

    if (!is(short_text(pickle_item(fields, 0)), "storage") || !key ||
        !pickle_u64(pickle_item(fields, 4), &count))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the pickle has a persistent id that is no storage");
    while (type < COUNT_OF(TYPES) && !is(class_name, TYPES[type].storage))
        type++;
    if (type == COUNT_OF(TYPES))
        return error_set(err, ERROR_BAD_FORMAT, "storage %s is of an unknown class", key);
    if (!checked_mul(count, TYPES[type].size, &bytes) || bytes > INT64_MAX)
        return error_set(err, ERROR_BAD_FORMAT, "storage %s states an impossible size", key);
    viewed = count;
    if (view && !pickle_is_none(view) &&
        (!pickle_u64(pickle_item(view, 1), &first) || !pickle_u64(pickle_item(view, 2), &viewed) ||
         first + viewed > count))
        return error_set(err, ERROR_BAD_FORMAT, "a view of storage %s reaches past its end", key);
    *out = (struct rebuilt_storage){{key, bytes, TYPES[type].size},
                                    TYPES[type].dtype,
                                    first * TYPES[type].size,
                                    viewed * TYPES[type].size};
    return 0;
}

static bool is_parameter(const char *function)
{
    return is(function, "torch._utils._rebuild_parameter") ||
           is(function, "torch._utils._rebuild_parameter_with_state") ||
           is(function, "torch.nn.parameter.Parameter");
}

static bool is_share(const char *class_name)
{
    return class_name && text_starts_with(class_name, "torch.distributed.") &&
           text_ends_with(class_name, "Tensor");
}

bool rebuild_is_tensor(const struct pickle_value *value)
{
    const char *function = pickle_class(value);

    if (value->kind == PICKLE_PERSISTENT)
        return !rebuild_is_source(value);
    return function && (text_starts_with(function, "torch._utils._rebuild_") ||
                        text_starts_with(function, "torch._tensor._rebuild_") ||
                        is_parameter(function) || is_share(function));
}

struct call {
    const char *function;
    const struct pickle_value *arguments;
};

/* Finds the call that makes the plain tensor. Returns a refusal, or NULL. */
static const char *unwrap(const struct pickle_value *value, struct call *call)
{
    for (unsigned depth = 0; depth < MOST_WRAPPERS; depth++) {
        if (value) {
            if (is_share(pickle_class(value)))
                return "is one rank's share of a distributed tensor";
            if (!pickle_class(value) || pickle_state(value) || value->object->dict)
                return UNKNOWN_KIND;
            *call = (struct call){pickle_class(value), value->object->arguments};
        }
        value = NULL;
        if (is_parameter(call->function)) {
            value = pickle_item(call->arguments, 0);
        } else if (is(call->function, "torch._tensor._rebuild_from_type_v2") ||
                   is(call->function, "torch._tensor._rebuild_from_type")) {
            if (is_share(pickle_global(pickle_item(call->arguments, 1))))
                return "is one rank's share of a distributed tensor";
            *call = (struct call){pickle_global(pickle_item(call->arguments, 0)),
                                  pickle_item(call->arguments, 2)};
        } else {
            break;
        }
    }
    if (is(call->function, "torch._utils._rebuild_sparse_tensor"))
        return "is a sparse tensor";
    if (is(call->function, "torch._utils._rebuild_meta_tensor_no_storage"))
        return "is a meta tensor, which has no values";
    if (is(call->function, "torch._utils._rebuild_qtensor"))
        return "is a quantized tensor";
    if (is(call->function, "torch._utils._rebuild_tensor") ||
        is(call->function, "torch._utils._rebuild_tensor_v2") ||
        is(call->function, "torch._utils._rebuild_tensor_v3"))
        return NULL;
    return UNKNOWN_KIND;
}

/* torch sets a bit for each key that is present, whatever its value. */
static const char *refusal_of_marks(const struct pickle_value *marks)
{
    const char *first = short_text(pickle_pair_key(marks, 0));

    if (!pickle_pair_count(marks))
        return NULL;
    if (is(first, "neg"))
        return "is a negated view, whose stored values have the other sign";
    if (is(first, "conj"))
        return "is a conjugated view, whose stored values are not its own";
    return UNKNOWN_KIND;
}

static bool fits(const struct torch_tensor *tensor, uint64_t storage_elements)
{
    struct shape shape = tensor->tensor.shape;
    uint64_t last = tensor->offset, reach = 0;

    for (uint32_t k = 0; k < shape.ndim; k++)
        if (!checked_mul(shape.dims[k] - 1, tensor->strides[k], &reach) ||
            !checked_add(last, reach, &last))
            return false;
    return last < storage_elements;
}

static bool is_contiguous(const struct torch_tensor *tensor)
{
    struct shape shape = tensor->tensor.shape;
    uint64_t run = 1;

    for (uint32_t k = shape.ndim; k-- > 0; run *= shape.dims[k])
        if (shape.dims[k] != 1 && tensor->strides[k] != run)
            return false;
    return true;
}

static int place(const struct pickle_value *arguments, const struct rebuilt_storage *storage,
                 struct arena *arena, struct torch_tensor *out, struct error *err)
{
    uint64_t dims[LIMIT_DIMS], steps[LIMIT_DIMS], size = dtype_bits(out->tensor.dtype) / 8;
    struct shape shape, strides;

    if (!pickle_u64(pickle_item(arguments, 1), &out->offset) ||
        !pickle_shape(pickle_item(arguments, 2), dims, &shape) ||
        !pickle_shape(pickle_item(arguments, 3), steps, &strides) || shape.ndim != strides.ndim ||
        !shape_bytes(shape, out->tensor.dtype, &out->tensor.bytes) || storage->start % size)
        return error_set(err, ERROR_BAD_FORMAT,
                         "its offset, shape or strides are malformed, or it has over %d dimensions",
                         LIMIT_DIMS);
    if (shape_copy(shape, arena, &out->tensor.shape, err) < 0 ||
        shape_copy(strides, arena, &strides, err) < 0)
        return -1;
    out->strides = strides.dims;
    if (out->tensor.bytes && !fits(out, storage->size / size))
        return error_set(err, ERROR_BAD_FORMAT,
                         "it reaches past the %" PRIu64 " bytes of storage %s", storage->size,
                         storage->whole.key);
    out->offset = out->tensor.bytes ? out->offset + storage->start / size : 0;
    out->contiguous = !out->tensor.bytes || is_contiguous(out);
    return 0;
}

int rebuild_tensor(const struct pickle_value *value, struct arena *arena, struct torch_tensor *out,
                   const char **key, struct error *err)
{
    const struct pickle_value *id = NULL;
    struct rebuilt_storage storage;
    struct call call = {0};
    bool states_dtype = false;

    out->value = value;
    out->refusal = unwrap(value, &call);
    if (out->refusal)
        return 0;
    states_dtype = is(call.function, "torch._utils._rebuild_tensor_v3");
    id = pickle_item(call.arguments, 0);
    if (!id || id->kind != PICKLE_PERSISTENT)
        out->refusal = "was pickled without torch.save, so it has no storage in the file";
    else
        out->refusal = refusal_of_marks(pickle_item(call.arguments, states_dtype ? 7 : 6));
    if (out->refusal)
        return 0;
    if (rebuild_storage(id, &storage, err) < 0)
        return -1;
    out->tensor.dtype = states_dtype ? torch_dtype(pickle_item(call.arguments, 6)) : storage.dtype;
    if (out->tensor.dtype == DTYPE_NONE) {
        out->refusal = "has a dtype that only PyTorch's files hold";
        return 0;
    }
    *key = storage.whole.key;
    return place(call.arguments, &storage, arena, out, err);
}
