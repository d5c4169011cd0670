#include "checkpoint/upkeep/compress_version.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "checkpoint/survey/input.h"
#include "checkpoint/upkeep/masters.h"
#include "storage/index/compressions.h"

/* A run may save only its weights between two saves of its whole state, or one step twice. */
enum { LOOK_BACK = 4 };

struct version_files {
    struct file_row *by_path;
    size_t count;
    struct file_row *weights; /* Those that hold any, by rank and then path. */
    size_t weight_count;
};

struct version_work {
    struct store *store;
    const struct compressor *compressor;
    struct version_row row;
    struct version_files files;
    bool looked_back;
    struct version_files earlier[LOOK_BACK];
    size_t earlier_count;
    struct masters masters;
    struct arena arena;
};

struct file_work {
    const struct file_row *file;
    struct file_record *record;
    struct blob_hint *hints; /* For the blobs that are to be compressed. */
    size_t count;
    struct table places; /* From their digests into `hints`. */
    size_t without_twin; /* How many of them lie in a piece and have none yet. */
    struct arena arena;
};

static int compare_places(const void *a, const void *b)
{
    const struct file_row *left = a, *right = b;

    if (left->rank != right->rank)
        return left->rank < right->rank ? -1 : 1;
    return strcmp(left->path, right->path);
}

static int list_files(struct version_work *work, int64_t version, struct version_files *out,
                      struct error *err)
{
    if (index_files_list(work->store->index, version, &work->arena, &out->by_path, &out->count,
                         err) < 0)
        return -1;
    out->weights = arena_alloc(&work->arena, out->count, sizeof *out->weights, err);
    if (!out->weights)
        return -1;
    for (size_t i = 0; i < out->count; i++) {
        if (input_is_weights(&out->by_path[i]))
            out->weights[out->weight_count++] = out->by_path[i];
    }
    qsort(out->weights, out->weight_count, sizeof *out->weights, compare_places);
    return 0;
}

static int look_back(struct version_work *work, struct error *err)
{
    struct version_row *rows = NULL;

    work->looked_back = true;
    if (index_versions_before(work->store->index, &work->row, LOOK_BACK, &work->arena, &rows,
                              &work->earlier_count, err) < 0)
        return -1;
    for (size_t i = 0; i < work->earlier_count; i++) {
        if (list_files(work, rows[i].seq, &work->earlier[i], err) < 0)
            return -1;
    }
    return 0;
}

/* Where a file of that rank and path lies, or would lie, among the weights files. */
static size_t place_of(const struct version_files *files, int64_t rank, const char *path)
{
    const struct file_row wanted = {.rank = rank, .path = path};
    size_t low = 0, high = files->weight_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (compare_places(&files->weights[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Many jobs put the step into their files' names. A file then has the same place among those of
 * its rank. */
static const struct file_row *twin_file(const struct version_files *own,
                                        const struct version_files *earlier,
                                        const struct file_row *file)
{
    const struct file_row *namesake = file_rows_find(earlier->by_path, earlier->count, file->path);
    size_t place = place_of(earlier, file->rank, "") + place_of(own, file->rank, file->path) -
                   place_of(own, file->rank, "");

    if (namesake)
        return namesake;
    return place < earlier->weight_count && earlier->weights[place].rank == file->rank
               ? &earlier->weights[place]
               : NULL;
}

struct blob_range {
    const struct file_blob *blobs;
    size_t count;
};

static struct blob_range blobs_of(const struct file_record *record, const struct piece *piece)
{
    size_t first, end;

    file_map_blob_range(&record->map, piece->location, piece_reach(piece), &first, &end);
    return end > first ? (struct blob_range){record->map.blobs + first, end - first}
                       : (struct blob_range){0};
}

/* NULL if the blob is not to be compressed. */
static struct blob_hint *hint_for(const struct file_work *work, const struct file_blob *blob)
{
    size_t place;

    return table_get(&work->places, &blob->digest, DIGEST_SIZE, &place) ? &work->hints[place]
                                                                        : NULL;
}

static int describe_piece(struct file_work *work, struct masters *masters,
                          const struct piece *piece, struct error *err)
{
    struct blob_range range = blobs_of(work->record, piece);
    const struct master *master = NULL;
    bool asked = false;

    for (size_t i = 0; i < range.count; i++) {
        struct blob_hint *hint = hint_for(work, &range.blobs[i]);

        if (!hint || hint->dtype != DTYPE_NONE)
            continue;
        if (!asked && masters_find(masters, work->record, piece, &master, err) < 0)
            return -1;
        asked = true;
        hint->dtype = piece->tensor.dtype;
        work->without_twin++;
        /* A master's blob has half as many elements as its copy's. */
        for (size_t at = 2 * i; master && at < min_u64(2 * i + 2, master->blob_count); at++)
            hint->masters[hint->master_count++] = master->blobs[at].digest;
    }
    return 0;
}

static void pair_blobs(struct file_work *work, struct blob_range own, struct blob_range twins)
{
    for (size_t i = 0; i < own.count && i < twins.count; i++) {
        struct blob_hint *hint = hint_for(work, &own.blobs[i]);

        /* If the blob was the same in that version, its twin lies further back. */
        if (hint && !hint->has_twin && own.blobs[i].size == twins.blobs[i].size &&
            !digest_equal(&hint->digest, &twins.blobs[i].digest)) {
            hint->has_twin = true;
            hint->twin = twins.blobs[i].digest;
            work->without_twin--;
        }
    }
}

static int find_twins(struct file_work *work, struct index *index, const struct file_row *file,
                      struct error *err)
{
    struct file_record *earlier = NULL;
    struct table names = {0};
    int rc = 0;

    if (file_record_load(index, file->seq, &earlier, err) < 0)
        return err->kind == ERROR_NOT_FOUND || err->kind == ERROR_DAMAGED ? 0 : -1;
    for (size_t i = 0; rc == 0 && !earlier->map.encryption && i < earlier->piece_count; i++)
        rc = table_put_text(&names, earlier->pieces[i].tensor.name, i, err);
    for (size_t i = 0, at; rc == 0 && i < work->record->piece_count; i++) {
        const struct piece *piece = &work->record->pieces[i];

        if (table_get_text(&names, piece->tensor.name, &at) &&
            earlier->pieces[at].tensor.dtype == piece->tensor.dtype)
            pair_blobs(work, blobs_of(work->record, piece),
                       blobs_of(earlier, &earlier->pieces[at]));
    }
    table_release(&names);
    file_record_free(earlier);
    return rc;
}

static int make_hints(struct version_work *version, struct file_work *work,
                      struct digest_list blobs, struct error *err)
{
    work->hints = arena_alloc(&work->arena, blobs.count, sizeof *work->hints, err);
    if (!work->hints)
        return -1;
    for (size_t i = 0; i < blobs.count; i++) {
        work->hints[i].digest = blobs.items[i];
        if (table_put(&work->places, &blobs.items[i], DIGEST_SIZE, i, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < work->record->piece_count; i++) {
        if (describe_piece(work, &version->masters, &work->record->pieces[i], err) < 0)
            return -1;
    }
    if (!version->looked_back && look_back(version, err) < 0)
        return -1;
    for (size_t i = 0; work->without_twin > 0 && i < version->earlier_count; i++) {
        const struct file_row *twin = twin_file(&version->files, &version->earlier[i], work->file);

        if (twin && find_twins(work, version->store->index, twin, err) < 0)
            return -1;
    }
    for (; work->count < blobs.count; work->count++) {
        if (work->hints[work->count].dtype == DTYPE_NONE)
            work->hints[work->count].dtype = DTYPE_U8;
    }
    return 0;
}

static int compress_file(struct version_work *version, const struct file_row *file,
                         struct error *err)
{
    struct index *index = version->store->index;
    struct file_work work = {.file = file};
    struct digest_list blobs = {0};
    int rc = index_blobs_to_compress(index, file->seq, version->compressor->settled_at, &work.arena,
                                     &blobs, err);

    if (rc == 0 && blobs.count > 0)
        rc = file_record_load(index, file->seq, &work.record, err);
    /* Encrypted files are stored as they were sent. */
    if (work.record && !work.record->map.encryption && work.record->kind != FILE_KIND_UNVERIFIED)
        rc = make_hints(version, &work, blobs, err);
    file_record_free(work.record);
    table_release(&work.places);
    if (rc == 0)
        rc = compressor_compress(version->compressor, work.hints, work.count, err);
    arena_release(&work.arena);
    return rc;
}

int compress_version(struct store *store, const struct compressor *compressor, int64_t version,
                     struct error *err)
{
    struct version_work work = {.store = store, .compressor = compressor};
    int rc = index_version_get(store->index, version, &work.row, err);

    if (rc == 0)
        rc = list_files(&work, version, &work.files, err);
    work.masters = (struct masters){
        .store = store, .files = work.files.weights, .file_count = work.files.weight_count};
    for (size_t i = 0; rc == 0 && i < work.files.count; i++)
        rc = compress_file(&work, &work.files.by_path[i], err);
    masters_release(&work.masters);
    arena_release(&work.arena);
    return rc;
}
