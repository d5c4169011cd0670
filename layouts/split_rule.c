#include "layouts/split_rule.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

enum { FITS_TRIED = 1024, FITS_LISTED = 16, FITS_TEXT_SIZE = FITS_LISTED * 6 + 8 };

uint32_t mesh_axes_size(struct mesh_axes axes)
{
    uint32_t size = 1;

    for (size_t i = 0; i < axes.count; i++)
        size *= axes.axes[i].size;
    return size;
}

static uint32_t coordinate(struct mesh_axes axes, uint32_t place)
{
    uint32_t number = 0;

    for (size_t i = 0; i < axes.count; i++)
        number = number * axes.axes[i].size + place / axes.axes[i].stride % axes.axes[i].size;
    return number;
}

uint32_t dim_split_count(const struct dim_split *dim)
{
    return dim->share_count * dim->subshare_count;
}

uint32_t dim_split_index(const struct dim_split *dim, uint32_t place)
{
    uint32_t share_number = coordinate(dim->axes, place);

    if (dim->subshare_count == 1)
        return share_number;
    return share_number * dim->subshare_count +
           coordinate(dim->replica_axes, place) % dim->subshare_count;
}

static uint64_t sum(const uint64_t *values, size_t count)
{
    uint64_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

bool dim_split_stated_length(const struct dim_split *dim, uint64_t *out)
{
    struct lengths listed = dim->parts.count > 0 ? dim->parts : dim->manual;

    *out = listed.count > 0 ? sum(listed.values, listed.count) : dim->size;
    return listed.count > 0 || dim->size > 0;
}

bool split_rule_splits(struct split_rule cut)
{
    for (uint32_t i = 0; i < cut.ndim; i++)
        if (dim_split_count(&cut.dims[i]) > 1)
            return true;
    return false;
}

static bool is_plain(const struct dim_split *dim)
{
    return dim->uneven == UNEVEN_REFUSE && !dim->repeat && dim->parts.count == 0;
}

static bool same_shares(const struct dim_split *a, const struct dim_split *b)
{
    size_t listed = a->manual.count;

    if (!is_plain(a) || !is_plain(b) || dim_split_count(a) != dim_split_count(b))
        return false;
    if (a->bands != b->bands || listed != b->manual.count)
        return false;
    return listed == 0 || !memcmp(a->manual.values, b->manual.values, listed * sizeof(uint64_t));
}

bool split_rule_same_slices(struct split_rule a, struct split_rule b)
{
    const struct dim_split whole = DIM_SPLIT_WHOLE;

    for (uint32_t i = 0; i < a.ndim || i < b.ndim; i++)
        if (!same_shares(i < a.ndim ? &a.dims[i] : &whole, i < b.ndim ? &b.dims[i] : &whole))
            return false;
    return true;
}

static size_t part_count(const struct dim_split *dim)
{
    return dim->parts.count > 0 ? dim->parts.count : dim->bands > 0 ? dim->bands : 1;
}

static uint64_t part_length(const struct dim_split *dim, uint64_t length, size_t part)
{
    return dim->parts.count > 0 ? dim->parts.values[part] : length / part_count(dim);
}

/* How many neighbouring shares hold each unit of a part. */
static uint32_t part_copies(const struct dim_split *dim, uint64_t length, uint32_t share_count)
{
    uint64_t units = div_ceil_u64(length, dim->unit);

    return dim->repeat && units > 0 && units < share_count ? share_count / (uint32_t)units : 1;
}

/* False if the padded length is past any tensor's. */
static bool pad(const struct dim_split *dim, uint64_t length, uint32_t share_count, uint64_t *out)
{
    uint64_t step = dim->pad_to;

    if (step == 0 && !checked_mul(dim->unit, share_count, &step))
        return false;
    return checked_mul(div_ceil_u64(length, step), step, out) && *out <= INT64_MAX / LIMIT_PARTS;
}

static bool part_fits(const struct dim_split *dim, uint64_t length, uint32_t share_count)
{
    uint64_t units = div_ceil_u64(length, dim->unit);

    if (dim->repeat && units > 0 && units < share_count)
        return share_count % units == 0 && length % dim->unit == 0;
    if (dim->uneven == UNEVEN_CEIL || dim->uneven == UNEVEN_BALANCED)
        return true;
    if (dim->uneven == UNEVEN_PAD && !pad(dim, length, share_count, &length))
        return false;
    return share_count == 1 || (length % dim->unit == 0 && length / dim->unit % share_count == 0);
}

/* The first part that cannot be cut into that many shares, or the number of parts. */
static size_t first_misfit(const struct dim_split *dim, uint64_t length, uint32_t share_count)
{
    size_t part = 0;

    while (part < part_count(dim) && part_fits(dim, part_length(dim, length, part), share_count))
        part++;
    return part;
}

static const char *list_fits(const struct dim_split *dim, uint64_t length,
                             char text[FITS_TEXT_SIZE])
{
    size_t used = 0, listed = 0;

    memcpy(text, "none", sizeof "none");
    for (uint32_t share_count = 1; share_count <= FITS_TRIED; share_count++) {
        if (first_misfit(dim, length, share_count) < part_count(dim))
            continue;
        if (listed++ == FITS_LISTED) {
            memcpy(text + used, ", ...", sizeof ", ...");
            break;
        }
        used += (size_t)snprintf(text + used, FITS_TEXT_SIZE - used, "%s%" PRIu32,
                                 used > 0 ? ", " : "", share_count);
    }
    return text;
}

static int refuse_shares(const struct dim_split *dim, uint32_t index, uint64_t length, size_t part,
                         struct error *err)
{
    char subject[48] = "", units[64] = "", padding[64] = "", fits[FITS_TEXT_SIZE];

    if (part_count(dim) > 1)
        snprintf(subject, sizeof subject, "part %zu of ", part);
    if (dim->unit > 1)
        snprintf(units, sizeof units, " of whole units of %" PRIu64, dim->unit);
    if (dim->pad_to > 0)
        snprintf(padding, sizeof padding, " when padded to a multiple of %" PRIu64, dim->pad_to);
    return error_set(err, ERROR_IMPOSSIBLE,
                     "%sdimension %" PRIu32 " has length %" PRIu64 ", which does not make %" PRIu32
                     " equal shares%s%s; sizes that fit: %s",
                     subject, index, part_length(dim, length, part), dim_split_count(dim), units,
                     padding, list_fits(dim, length, fits));
}

static int check_dim(const struct dim_split *dim, uint32_t index, uint64_t length,
                     struct error *err)
{
    uint64_t stated;
    size_t part;

    if (dim_split_stated_length(dim, &stated) && stated != length)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "dimension %" PRIu32 " has length %" PRIu64
                         ", but the layout's sizes for it add up to %" PRIu64
                         "; correct the layout",
                         index, length, stated);
    if (dim->bands > 0 && length % dim->bands != 0)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its %" PRIu64 " rows do not make %" PRIu32 " equal field bands", length,
                         dim->bands);
    /* Manual shares were checked against their subshares when the strategy was read. */
    part = dim->manual.count > 0 ? 1 : first_misfit(dim, length, dim_split_count(dim));
    return part < part_count(dim) ? refuse_shares(dim, index, length, part, err) : 0;
}

static uint32_t gcd(uint32_t a, uint32_t b)
{
    return b == 0 ? a : gcd(b, a % b);
}

static void count_copies(struct fitted_split *fitted, uint32_t index)
{
    const struct dim_split *dim = &fitted->cut.dims[index];
    uint32_t common = 0, most = 1;

    for (size_t part = 0; dim->repeat && part < part_count(dim); part++) {
        uint64_t length = part_length(dim, fitted->whole.dims[index], part);
        uint32_t copies = part_copies(dim, length, dim->share_count);

        common = gcd(copies, common);
        most = (uint32_t)max_u64(most, copies);
    }
    fitted->copies[index] = (uint32_t)max_u64(common, 1);
    fitted->overlapping = fitted->overlapping || most != fitted->copies[index];
    fitted->slice_count *= dim_split_count(dim) / fitted->copies[index];
}

int split_rule_fit(struct split_rule cut, struct shape whole, struct fitted_split *out,
                   struct error *err)
{
    char text[SHAPE_TEXT_SIZE];

    if (whole.ndim == 0)
        cut.ndim = 0;
    if (cut.ndim > whole.ndim)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "the layout cuts dimension %" PRIu32
                         ", but the shape is %s; give the tensor a rule of its own",
                         cut.ndim - 1, shape_text(whole, text));
    *out = (struct fitted_split){.cut = cut, .whole = whole, .slice_count = 1};
    for (uint32_t i = 0; i < cut.ndim; i++) {
        if (check_dim(&cut.dims[i], i, whole.dims[i], err) < 0)
            return -1;
        count_copies(out, i);
    }
    return 0;
}

uint32_t split_rule_slice(const struct fitted_split *fitted, uint32_t place)
{
    uint32_t slice = 0;

    for (uint32_t i = 0; i < fitted->cut.ndim; i++) {
        const struct dim_split *dim = &fitted->cut.dims[i];
        uint32_t count = dim_split_count(dim), copies = fitted->copies[i];

        if (copies > 1)
            slice = slice * (count / copies) + dim_split_index(dim, place) / copies;
        else if (count > 1)
            slice = slice * count + dim_split_index(dim, place);
    }
    return slice;
}

/* A share of one part, counted from the part's start. Only padding reaches past its end. */
static struct interval part_share(const struct dim_split *dim, uint64_t length,
                                  uint32_t share_number)
{
    uint32_t share_count = dim_split_count(dim), copies = part_copies(dim, length, share_count);
    uint64_t units = div_ceil_u64(length, dim->unit), first, count, padded = 0;

    if (copies == 1 && dim->uneven == UNEVEN_PAD && pad(dim, length, share_count, &padded))
        return (struct interval){padded / share_count * share_number,
                                 padded / share_count * (share_number + 1)};
    if (copies > 1) {
        first = share_number / copies;
        count = 1;
    } else if (dim->uneven == UNEVEN_BALANCED) {
        first = units / share_count * share_number + min_u64(share_number, units % share_count);
        count = units / share_count + (share_number < units % share_count);
    } else {
        count = div_ceil_u64(units, share_count);
        first = count * share_number;
    }
    return (struct interval){first < units ? first * dim->unit : length,
                             first + count < units ? (first + count) * dim->unit : length};
}

static struct interval manual_share(const struct dim_split *dim, uint32_t share_number)
{
    uint32_t major = share_number / dim->subshare_count;
    uint64_t length = dim->manual.values[major] / dim->subshare_count;
    uint64_t start = sum(dim->manual.values, major) + share_number % dim->subshare_count * length;

    return (struct interval){start, start + length};
}

static int select_dim(const struct dim_split *dim, uint64_t length, uint32_t share_number,
                      struct arena *arena, struct selection_axis *out, struct error *err)
{
    size_t room = part_count(dim) * (dim->uneven == UNEVEN_PAD ? 2 : 1), count = 0;
    struct interval *list = arena_alloc(arena, room, sizeof *list, err);
    uint64_t base = 0;

    if (!list)
        return -1;
    for (size_t part = 0; part < part_count(dim); part++) {
        uint64_t size = part_length(dim, length, part);
        struct interval own = dim->manual.count > 0 ? manual_share(dim, share_number)
                                                    : part_share(dim, size, share_number);
        uint64_t real_end = max_u64(own.start, min_u64(own.end, size));

        count = selection_append(list, count, (struct interval){base + own.start, base + real_end});
        /* Each part's padding moves past the end of the whole dimension. */
        if (real_end < own.end)
            count = selection_append(
                list, count, (struct interval){length + real_end - size, length + own.end - size});
        base += size;
    }
    *out = (struct selection_axis){count, list};
    return 0;
}

int split_rule_select(const struct fitted_split *fitted, uint32_t place, struct arena *arena,
                      struct selection *out, struct error *err)
{
    const struct dim_split uncut = DIM_SPLIT_WHOLE;
    struct selection_axis *axes = arena_alloc(arena, fitted->whole.ndim, sizeof *axes, err);

    if (!axes)
        return -1;
    for (uint32_t i = 0; i < fitted->whole.ndim; i++) {
        const struct dim_split *dim = i < fitted->cut.ndim ? &fitted->cut.dims[i] : &uncut;
        uint32_t share_number = dim_split_index(dim, place);

        if (select_dim(dim, fitted->whole.dims[i], share_number, arena, &axes[i], err) < 0)
            return -1;
    }
    *out = (struct selection){fitted->whole.ndim, axes};
    return 0;
}
