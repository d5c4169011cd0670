#include "tests/unit/formats/transcript.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"
#include "formats/tar/tar.h"

bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static int on_stream(void *context, struct bytes bytes, struct error *err)
{
    struct transcript *out = context;

    assert(bytes.size > 0);
    return buffer_append(&out->stream, bytes.data, bytes.size, err);
}

static int on_begin(void *context, const struct tensor *tensor, size_t replaces, struct error *err)
{
    struct transcript *out = context;

    assert(!out->is_open && text_is_utf8(tensor->name, strlen(tensor->name)));
    assert(replaces == PARSER_NO_TENSOR ||
           (replaces < out->tensor_count &&
            strcmp(out->tensors[replaces].tensor.name, tensor->name) == 0));
    if (mem_reserve(&out->tensors, &out->tensor_capacity, out->tensor_count + 1,
                    sizeof *out->tensors, err) < 0)
        return -1;
    out->tensors[out->tensor_count++] =
        (struct transcript_tensor){*tensor, replaces, out->stream.size, {0}};
    out->is_open = true;
    return 0;
}

static int on_data(void *context, struct bytes bytes, struct error *err)
{
    struct transcript *out = context;

    assert(out->is_open);
    if (out->storage_count > 0)
        return on_stream(context, bytes, err);
    if (buffer_append(&out->tensors[out->tensor_count - 1].content, bytes.data, bytes.size, err) <
        0)
        return -1;
    return on_stream(context, bytes, err);
}

static int on_end(void *context, const struct tensor *tensor, struct error *err)
{
    struct transcript *out = context;
    struct transcript_tensor *kept = &out->tensors[out->tensor_count - 1];
    char shape[SHAPE_TEXT_SIZE];

    assert(out->is_open && tensor->bytes == kept->content.size && tensor->shape.ndim <= LIMIT_DIMS);
    if (tensor->dtype != DTYPE_STR && !tensor_is_opaque(tensor)) {
        uint64_t size = 0;
        bool fits = shape_bytes(tensor->shape, tensor->dtype, &size);

        assert(fits && tensor->bytes == (tensor->flags & TENSOR_WIDE_BF16 ? 2 * size : size));
        assert(tensor->bytes == kept->tensor.bytes && tensor->flags == kept->tensor.flags);
    }
    out->is_open = false;
    kept->tensor = *tensor;
    kept->tensor.name = arena_strdup(&out->arena, tensor->name, err);
    if (!kept->tensor.name || shape_copy(tensor->shape, &out->arena, &kept->tensor.shape, err) < 0)
        return -1;
    return buffer_printf(&out->log, err, "tensor %s %s %s flags=%u bytes=%" PRIu64 "\n",
                         tensor->name, dtype_name(tensor->dtype), shape_text(tensor->shape, shape),
                         tensor->flags, tensor->bytes);
}

static void check_view(const struct parser_view *view, uint64_t size)
{
    const struct tensor *tensor = &view->tensor;
    uint64_t bytes = 0, reach = tensor->bytes, width = dtype_bits(tensor->dtype) / 8;
    bool fits = shape_bytes(tensor->shape, tensor->dtype, &bytes);

    assert(fits && bytes == tensor->bytes && width > 0 && tensor->shape.ndim <= LIMIT_DIMS);
    assert(text_is_utf8(tensor->name, strlen(tensor->name)));
    if (view->strides) {
        assert(bytes > 0);
        reach = width;
        for (uint32_t dim = 0; dim < tensor->shape.ndim; dim++) {
            fits = checked_mul(tensor->shape.dims[dim] - 1, view->strides[dim], &bytes) &&
                   checked_mul(bytes, width, &bytes) && checked_add(reach, bytes, &reach);
            assert(fits);
        }
    }
    assert(view->offset <= size && reach <= size - view->offset);
}

static int on_storage(void *context, uint64_t size, const struct parser_view *views, size_t count,
                      struct error *err)
{
    struct transcript *out = context;
    char shape[SHAPE_TEXT_SIZE];

    assert(!out->is_open);
    out->is_open = true;
    out->storage_count++;
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor = &views[i].tensor;

        check_view(&views[i], size);
        assert(i == 0 || views[i - 1].offset <= views[i].offset);
        if (buffer_printf(&out->log, err, "view %s %s %s at %" PRIu64 "\n", tensor->name,
                          dtype_name(tensor->dtype), shape_text(tensor->shape, shape),
                          views[i].offset) < 0)
            return -1;
    }
    out->member_end = count ? out->stream.size + size : 0;
    return buffer_printf(&out->log, err, "storage from %zu\n", out->stream.size);
}

static int on_storage_end(void *context, struct error *err)
{
    struct transcript *out = context;

    assert(out->is_open);
    out->is_open = false;
    out->has_short_storage |= out->member_end && out->member_end != out->stream.size;
    return buffer_printf(&out->log, err, "storage to %zu\n", out->stream.size);
}

static int on_metadata(void *context, struct bytes key, struct bytes value, struct error *err)
{
    struct transcript *out = context;

    assert(out->tensor_count == 0 && key.data[key.size] == 0 && value.data[value.size] == 0);
    return buffer_printf(&out->log, err, "metadata %s=%s\n", (const char *)key.data,
                         (const char *)value.data);
}

static int on_frame(void *context, const struct cipher_frame *frame, struct error *err)
{
    struct transcript *out = context;

    if (mem_reserve(&out->frames, &out->frame_capacity, out->frame_count + 1, sizeof *frame, err) <
        0)
        return -1;
    out->frames[out->frame_count++] = *frame;
    return 0;
}

static int on_warning(void *context, const char *code, const char *detail, struct error *err)
{
    struct transcript *out = context;

    return buffer_printf(&out->log, err, "warning %s: %s\n", code, detail);
}

/* The next push, as a copy of its own, so that a read past it or a pointer kept into it is seen. */
static uint8_t *next_push(struct bytes *input, struct cutting *cutting, size_t *size)
{
    size_t wanted = cutting->first ? cutting->first : cutting->step;
    uint8_t *copy;

    if (cutting->seed) {
        cutting->seed = cutting->seed * 6364136223846793005U + 1442695040888963407U;
        wanted = 1 + (cutting->seed >> 33) % cutting->step;
    }
    cutting->first = 0;
    *size = wanted ? min_u64(wanted, input->size) : input->size;
    copy = malloc(*size);
    assert(copy);
    memcpy(copy, input->data, *size);
    *input = (struct bytes){input->data + *size, input->size - *size};
    return copy;
}

int transcript_parse(struct transcript *out, enum file_type content, struct bytes key,
                     struct bytes input, struct cutting cutting, struct error *err)
{
    struct parser_sink sink = {out,        on_stream,      on_begin,    on_data,  on_end,
                               on_storage, on_storage_end, on_metadata, on_frame, on_warning};
    struct parser *parser = NULL;
    int rc = parser_new(content, key, &sink, &parser, err);

    for (struct bytes rest = input; rc == 0 && rest.size > 0;) {
        size_t size;
        uint8_t *push = next_push(&rest, &cutting, &size);

        rc = parser_push(parser, (struct bytes){push, size}, err);
        free(push);
    }
    if (rc == 0)
        rc = parser_finish(parser, &out->summary, err);
    parser_free(parser);
    if (rc == 0 && out->summary.torch.unread[0])
        rc = buffer_printf(&out->log, err, "unread: %s\n", out->summary.torch.unread);
    else
        assert(rc < 0 || !out->has_short_storage);
    assert(rc < 0 || !out->is_open);
    assert(rc < 0 || content == FILE_TYPE_ENCRYPTED || bytes_equal(bytes_in(&out->stream), input));
    return rc;
}

static void check_path(const char *path)
{
    assert(strlen(path) <= LIMIT_PATH);
    for (size_t size;; path += size + 1) {
        size = strcspn(path, "/");
        assert(size > 2 || strspn(path, ".") < size);
        if (!path[size])
            return;
    }
}

static int on_file(void *context, const char *path, uint64_t size, struct error *err)
{
    struct transcript *out = context;

    assert(!out->is_open);
    check_path(path);
    out->is_open = true;
    out->member_end = out->stream.size + size;
    return buffer_printf(&out->log, err, "file %s %" PRIu64 "\n", path, size);
}

static int on_file_end(void *context, struct error *err)
{
    struct transcript *out = context;

    (void)err;
    assert(out->is_open && out->stream.size == out->member_end);
    out->is_open = false;
    return 0;
}

static int on_link(void *context, const char *path, const char *target, struct error *err)
{
    struct transcript *out = context;

    assert(!out->is_open);
    check_path(path);
    check_path(target);
    return buffer_printf(&out->log, err, "link %s %s\n", path, target);
}

int transcript_untar(struct transcript *out, struct bytes input, struct cutting cutting,
                     struct error *err)
{
    struct tar_sink sink = {out, on_file, on_stream, on_file_end, on_link};
    struct tar_parser *parser = NULL;
    int rc = tar_parser_new(&sink, &parser, err);

    while (rc == 0 && input.size > 0) {
        size_t size;
        uint8_t *push = next_push(&input, &cutting, &size);

        rc = tar_parser_push(parser, (struct bytes){push, size}, err);
        free(push);
    }
    if (rc == 0)
        rc = tar_parser_finish(parser, err);
    tar_parser_free(parser);
    assert(rc < 0 || !out->is_open);
    return rc;
}

bool transcript_equal(const struct transcript *a, const struct transcript *b)
{
    if (!bytes_equal(bytes_in(&a->stream), bytes_in(&b->stream)) ||
        !bytes_equal(bytes_in(&a->log), bytes_in(&b->log)) || a->summary.crc != b->summary.crc)
        return false;
    for (size_t i = 0; i < a->tensor_count; i++) {
        if (a->tensors[i].start != b->tensors[i].start ||
            !bytes_equal(bytes_in(&a->tensors[i].content), bytes_in(&b->tensors[i].content)))
            return false;
    }
    return true;
}

void transcript_release(struct transcript *transcript)
{
    for (size_t i = 0; i < transcript->tensor_count; i++)
        buffer_release(&transcript->tensors[i].content);
    buffer_release(&transcript->stream);
    buffer_release(&transcript->log);
    free(transcript->tensors);
    free(transcript->frames);
    arena_release(&transcript->arena);
    *transcript = (struct transcript){0};
}
