#include "checkpoint/catalog/weight_norms.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/endian.h"

/* The stored form is 64-bit words: the count, the signature, `inf`, and the groups in use. */
enum { WORD = 8, HEAD_WORDS = 3 };

static size_t group_count(const struct weight_norms *norms)
{
    return min_u64(norms->tensor_count, WEIGHT_NORM_GROUPS);
}

static double join(double a, double b)
{
    return fmin(hypot(a, b), DBL_MAX);
}

void weight_norms_add(struct weight_norms *norms, const struct tensor *tensor, double norm,
                      uint64_t inf)
{
    double *group = &norms->groups[norms->tensor_count++ % WEIGHT_NORM_GROUPS];
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_u64(&hasher, norms->signature);
    hasher_add_text(&hasher, tensor->name);
    for (uint32_t dim = 0; dim < tensor->shape.ndim; dim++)
        hasher_add_u64(&hasher, tensor->shape.dims[dim]);
    norms->signature = endian_load_u64le(hasher_finish(&hasher).bytes);
    norms->inf += inf;
    *group = join(*group, norm);
}

int weight_norms_encode(const struct weight_norms *norms, struct buffer *out, struct error *err)
{
    uint64_t words[HEAD_WORDS + WEIGHT_NORM_GROUPS] = {norms->tensor_count, norms->signature,
                                                       norms->inf};
    size_t count = HEAD_WORDS + group_count(norms);

    memcpy(words + HEAD_WORDS, norms->groups, sizeof norms->groups);
    for (size_t i = 0; i < count; i++)
        endian_store_u64le(&words[i], words[i]);
    return norms->tensor_count ? buffer_append(out, words, count * WORD, err) : 0;
}

bool weight_norms_decode(struct bytes encoded, struct weight_norms *out)
{
    uint64_t words[HEAD_WORDS + WEIGHT_NORM_GROUPS] = {0};

    for (size_t i = 0; i < COUNT_OF(words) && i < encoded.size / WORD; i++)
        words[i] = endian_load_u64le(encoded.data + i * WORD);
    *out = (struct weight_norms){.tensor_count = words[0], .signature = words[1], .inf = words[2]};
    memcpy(out->groups, words + HEAD_WORDS, sizeof out->groups);
    return encoded.size == (HEAD_WORDS + group_count(out)) * WORD;
}

double weight_norms_total(const struct weight_norms *norms)
{
    double total = 0;

    for (size_t i = 0; i < group_count(norms); i++)
        total = join(total, norms->groups[i]);
    return total;
}

double weight_norms_least_change(const struct weight_norms *a, const struct weight_norms *b)
{
    double change = 0;

    if (a->tensor_count != b->tensor_count || a->signature != b->signature)
        return (double)NAN;
    for (size_t i = 0; i < group_count(a); i++)
        change = join(change, a->groups[i] - b->groups[i]);
    return change;
}
