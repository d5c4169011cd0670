#include "checkpoint/plan/output_reader.h"

#include <string.h>

#include "base/checked.h"
#include "reshard/gather.h"
#include "storage/blobs/reader.h"

/* The most that one hint may ask for, however thin a slice of it is wanted. */
enum { HINT_SPAN_MAX = BLOB_READ_AHEAD * FILE_BLOB_SIZE };

struct compiled_part {
    const struct output_part *part;
    const struct gather *gather; /* NULL if the part is one piece, as it is stored. */
    struct model_piece piece;    /* That piece. */
    uint64_t run;                /* Its bytes in each round. */
};

void output_reader_init(struct output_reader *reader, struct output_origin origin)
{
    *reader = (struct output_reader){.origin = origin};
    for (size_t i = 0; i < OUTPUT_READER_SLOTS; i++)
        file_reader_init(&reader->slots[i], origin.store, origin.key);
}

void output_reader_release(struct output_reader *reader)
{
    for (size_t i = 0; i < OUTPUT_READER_SLOTS; i++)
        file_reader_release(&reader->slots[i]);
    arena_release(&reader->arena);
    reader->output = NULL;
}

static struct model_piece piece_of(const struct output_reader *reader,
                                   const struct output_part *part, size_t slice)
{
    if (part->piece.file)
        return part->piece;
    return model_slice_piece(reader->origin.model, part->source, slice, reader->origin.rank);
}

static bool is_one_slice(const struct model_tensor *source)
{
    return source->slice_count == 1 &&
           selection_is_whole(source->slices[0].selection, source->tensor.shape);
}

static bool is_stored_piece(const struct output_part *part, enum dtype dtype)
{
    const struct tensor *stored = part->stored;

    if (tensor_is_opaque(stored))
        return true;
    if (part->selection || dtype != stored->dtype || (stored->flags & TENSOR_WIDE_BF16))
        return false;
    return part->piece.file || is_one_slice(part->source);
}

static int compile_gather(const struct output_part *part, enum dtype dtype, struct arena *arena,
                          const struct gather **out, struct error *err)
{
    const struct tensor *stored = part->stored;
    struct selection whole;
    struct gather_spec spec = {
        .whole = stored->shape,
        .dtype = stored->dtype,
        .flags = stored->flags,
        .cast = dtype == stored->dtype ? DTYPE_NONE : dtype,
        .sources = &whole,
        .source_count = 1,
    };

    if (selection_whole(stored->shape, arena, &whole, err) < 0)
        return -1;
    spec.wanted = part->selection ? *part->selection : whole;
    if (!part->piece.file) {
        size_t count = part->source->slice_count;
        struct selection *slices = arena_alloc(arena, count, sizeof *slices, err);

        if (!slices)
            return -1;
        for (size_t i = 0; i < count; i++)
            slices[i] = part->source->slices[i].selection;
        spec.sources = slices;
        spec.source_count = count;
    }
    return gather_compile(&spec, arena, out, err);
}

static int compile(struct output_reader *reader, const struct output *output, struct error *err)
{
    uint64_t total = 0;

    if (reader->output == output)
        return 0;
    reader->output = NULL;
    arena_reset(&reader->arena);
    reader->parts = arena_alloc(&reader->arena, output->part_count, sizeof *reader->parts, err);
    if (!reader->parts)
        return -1;
    for (size_t i = 0; i < output->part_count; i++) {
        struct compiled_part *compiled = &reader->parts[i];
        const struct output_part *part = &output->parts[i];
        uint64_t size = part->stored->bytes;

        compiled->part = part;
        if (is_stored_piece(part, output->tensor.dtype)) {
            compiled->piece = piece_of(reader, part, 0);
        } else {
            if (compile_gather(part, output->tensor.dtype, &reader->arena, &compiled->gather, err) <
                0)
                return -1;
            size = gather_size(compiled->gather);
        }
        compiled->run = size / output->rounds;
        total += compiled->run * output->rounds;
    }
    if (output->part_count > 0 && total != output->tensor.bytes)
        return error_set(err, ERROR_IMPOSSIBLE, "its parts do not add up to its shape");
    reader->output = output;
    return 0;
}

int output_reader_check(struct output_reader *reader, const struct output *output,
                        struct error *err)
{
    for (size_t i = 0; i < output->part_count; i++) {
        if (output->parts[i].unsettled)
            return error_set_code(err, CODE_REPLICAS_DIFFER,
                                  "the copies of tensor \"%s\" differ between ranks; take the "
                                  "lowest rank's with replicas=first, name the layout that cut it "
                                  "with from=, or fetch each rank's own with layout=source",
                                  output->parts[i].stored->name);
    }
    /* Commit proved that the slices cover the tensor, so whole bytes can always be gathered. */
    if (dtype_bits(output->tensor.dtype) % 8 != 0 && compile(reader, output, err) < 0)
        return error_wrap(err, "tensor \"%s\"", output->tensor.name);
    return 0;
}

struct reading {
    struct output_reader *reader;
    const struct compiled_part *part;
    uint64_t offset;
    uint8_t *out;
    size_t size;
    uint64_t hinted; /* Stored bytes, when it only hints. */
};

static struct file_reader *slot_for(const struct reading *reading, size_t slice)
{
    struct output_reader *reader = reading->reader;
    size_t index = (size_t)(reading->part - reader->parts);
    /* Parts that follow each other can share slots; interleaved ones cannot. */
    size_t source = reader->output->rounds > 1 ? slice * reader->output->part_count + index : slice;
    size_t used = min_u64(reader->slots_taken, OUTPUT_READER_SLOTS);
    size_t slot = 0;

    while (slot < used && reader->slot_sources[slot] != source)
        slot++;
    if (slot == used) {
        slot = reader->slots_taken++ % OUTPUT_READER_SLOTS;
        reader->slot_sources[slot] = source;
    }
    return &reader->slots[slot];
}

static int open_window(void *context, size_t slice, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    const struct reading *reading = context;
    struct model_piece piece = piece_of(reading->reader, reading->part->part, slice);

    if (file_reader_window(slot_for(reading, slice), &piece.file->map, piece.location + offset,
                           reach, out, err) < 0)
        return error_wrap(err, "file \"%s\"", piece.file->path);
    return 0;
}

static int read_part(struct reading *reading, uint64_t offset, uint8_t *out, size_t size,
                     struct error *err)
{
    const struct model_piece *piece = &reading->part->piece;

    if (reading->part->gather)
        return gather_read(reading->part->gather, offset, out, size, open_window, reading, err);
    if (file_reader_copy(slot_for(reading, 0), &piece->file->map, piece->location + offset, out,
                         size, err) < 0)
        return error_wrap(err, "file \"%s\"", piece->file->path);
    return 0;
}

static int read_parts(void *context, struct error *err)
{
    struct reading *reading = context;
    const struct output_reader *reader = reading->reader;
    uint64_t round_size = reader->output->tensor.bytes / reader->output->rounds;
    uint64_t round = reading->offset / round_size;
    uint64_t skip = reading->offset % round_size;
    size_t index = 0;

    for (size_t done = 0; done < reading->size;) {
        const struct compiled_part *part = &reader->parts[index];

        if (skip >= part->run) {
            skip -= part->run;
        } else {
            size_t step = min_u64(part->run - skip, reading->size - done);

            reading->part = part;
            if (read_part(reading, round * part->run + skip, reading->out + done, step, err) < 0)
                return -1;
            done += step;
            skip = 0;
        }
        if (++index == reader->output->part_count) {
            index = 0;
            round++;
        }
    }
    return 0;
}

int output_reader_read(struct output_reader *reader, const struct output *output, uint64_t offset,
                       void *out, size_t size, struct error *err)
{
    struct reading reading = {.reader = reader, .offset = offset, .out = out, .size = size};

    if (size == 0)
        return 0;
    if (output->part_count == 0) {
        memcpy(out, (const uint8_t *)output->constant + offset, size);
        return 0;
    }
    if (compile(reader, output, err) < 0 || blob_guard(read_parts, &reading, err) < 0)
        return error_wrap(err, "tensor \"%s\"", output->tensor.name);
    return 0;
}

static void hint_span(void *context, size_t slice, uint64_t start, uint64_t end)
{
    struct reading *reading = context;
    struct model_piece piece = piece_of(reading->reader, reading->part->part, slice);

    file_reader_hint(&reading->reader->slots[0], &piece.file->map, piece.location + start,
                     min_u64(end - start, HINT_SPAN_MAX));
    reading->hinted += end - start;
}

/* How many of a part's bytes come before `offset` of the output. */
static uint64_t part_position(uint64_t offset, uint64_t round_size, uint64_t start, uint64_t run)
{
    uint64_t within = offset % round_size;

    return offset / round_size * run + (within > start ? min_u64(within - start, run) : 0);
}

/* A tensor that lies in one blob needs no gather to tell which. */
static bool hint_small(struct reading *reading, const struct output *output)
{
    const struct compiled_part whole = {.part = output->parts};

    if (output->part_count != 1 || whole.part->stored->bytes == 0 ||
        whole.part->stored->bytes > FILE_BLOB_SIZE ||
        (!whole.part->piece.file && !is_one_slice(whole.part->source)))
        return false;
    reading->part = &whole;
    hint_span(reading, 0, 0, whole.part->stored->bytes);
    reading->part = NULL;
    return true;
}

uint64_t output_reader_hint(struct output_reader *reader, const struct output *output,
                            uint64_t offset, uint64_t size)
{
    struct reading reading = {.reader = reader};
    uint64_t round_size = output->tensor.bytes / output->rounds;
    uint64_t start = 0;
    struct error ignored;

    if (size == 0 || round_size == 0 || hint_small(&reading, output) ||
        compile(reader, output, &ignored) < 0)
        return reading.hinted;
    for (size_t i = 0; i < output->part_count; i++) {
        const struct compiled_part *part = &reader->parts[i];
        uint64_t first = part_position(offset, round_size, start, part->run);
        uint64_t end = part_position(offset + size, round_size, start, part->run);

        reading.part = part;
        if (first < end && part->gather)
            gather_spans(part->gather, first, end - first, hint_span, &reading);
        else if (first < end)
            hint_span(&reading, 0, first, end);
        start += part->run;
    }
    return reading.hinted;
}
