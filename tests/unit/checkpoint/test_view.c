/* Views of a version of two ranks: under every failed allocation, and read in any order. */
#include <stdio.h>

#include "base/checked.h"
#include "base/fault.h"
#include "base/json.h"
#include "checkpoint/catalog/documents.h"
#include "checkpoint/commit/commit.h"
#include "checkpoint/export/packs/hub.h"
#include "checkpoint/export/patch/patch_cache.h"
#include "checkpoint/export/patch/patch_view.h"
#include "checkpoint/export/slices.h"
#include "checkpoint/report/report.h"
#include "tests/unit/check.h"
#include "tests/unit/checkpoint/upload_samples.h"

enum { PARAMS_MAX = 5 };

static const struct request {
    enum view_subject subject;
    const char *name;
    struct view_param params[PARAMS_MAX];
} requests[] = {
    {VIEW_FILE, "rank_1/m.ckpt", {{0}}},
    {VIEW_FILES_TAR, NULL, {{"format", "safetensors"}, {"name_map", "map"}}},
    {VIEW_WEIGHTS, "safetensors", {{"crc", "true"}, {"name_map", "map"}}},
    {VIEW_WEIGHTS, "ckpt", {{"layout", "three"}, {"rank", "1"}, {"crc", "true"}}},
    {VIEW_WEIGHTS, "ckpt", {{"layout", "source"}, {"rank", "1"}, {"name_map", "map"}}},
    {VIEW_WEIGHTS_TAR, NULL, {{"pack", "ranks"}, {"layout", "three"}}},
    {VIEW_WEIGHTS_TAR, NULL, {{"pack", "unified"}, {"shard_size", "9K"}}},
    {VIEW_WEIGHTS_TAR, NULL, {{"pack", "hf"}, {"shard_size", "9K"}, {"config", "run/v"}}},
    {VIEW_TENSOR, "t1", {{"slice", ":,5:6000"}, {"format", "npy"}}},
    {VIEW_TENSOR, "t1", {{"slice", "0,7:"}, {"layout", "three"}, {"rank", "1"}}},
    {VIEW_SLICES, NULL, {{"layout", "three"}, {"rank", "1"}}},
    {VIEW_PATCH, NULL, {{"name_map", "map"}}},
    {VIEW_WEIGHTS, "safetensors", {{"name_map", "rules"}, {"switches", "stated:2"}}},
    {VIEW_WEIGHTS_TAR, NULL, {{"name_map", "rules"}, {"layout", "three"}}},
    {VIEW_TENSOR_LIST, NULL, {{"name_map", "map"}}},
    {VIEW_PLAN, NULL, {{"layout", "three"}, {"rank", "0"}, {"exclude", "t2"}, {"name_map", "map"}}},
    {VIEW_PLAN, NULL, {{"name_map", "rules"}}},
    {VIEW_DIFF, NULL, {{"against", "run/whole"}}},
};

static void put_document(struct store *store, enum document_kind kind, const char *name,
                         const char *text)
{
    struct document_request request = {.kind = kind, .name = name, .token_runs = DOCUMENT_ALL_RUNS};
    struct bytes body = {(const uint8_t *)text, strlen(text)};
    struct error err;
    json_t *summary;
    bool created;

    assert_ok(documents_put(store, request, body, &created, &summary, &err));
    json_decref(summary);
}

static void put_layout(struct store *store, const char *name, unsigned ranks)
{
    char text[200];

    snprintf(text, sizeof text,
             "{\"mesh\": [[\"t\", %u]], \"rules\": [{\"match\": \"*\", \"split\": [null, \"t\"]}]}",
             ranks);
    put_document(store, DOCUMENT_LAYOUT, name, text);
}

/* Ends `file`. */
static void put_file(struct store *store, const char *version, const char *path,
                     struct buffer *file)
{
    struct upload_request request = sample_request(path, file);
    struct error err;

    request.version = version;
    assert_ok(sample_upload(store, &request, file, file->size, 1, NULL, &err));
    buffer_release(file);
}

static void commit(struct store *store, const char *version, struct commit_options options)
{
    struct commit_result result = {0};
    struct error err;

    assert_ok(commit_open(store, "run", version, &options, &result, &err));
    commit_result_release(&result);
}

static struct version *fill_store(struct store *store)
{
    const struct sample_tensor halves[] = {{1, 4500}, {2, 30}}, wholes[] = {{1, 9000}, {3, 6}};
    struct buffer file = {0};
    struct version *version;
    struct error err;

    put_layout(store, "two", 2);
    put_layout(store, "three", 3);
    put_document(store, DOCUMENT_NAME_MAP, "map", "{\"t*\": \"u*\"}");
    put_document(
        store, DOCUMENT_NAME_MAP, "rules",
        "{\"settings\": \"mindformers\", \"switches\": {\"stated\": 1, \"groups\": 0},"
        " \"missing\": \"refuse\","
        " \"counts\": {\"i\": \"count or 1\"}, \"rules\": [{\"shape\": [1, [4500, 4500]],"
        " \"from\": {\"name\": \"(t1|t0)\", \"groups\": \"groups\", \"stacked\": \"rows\"},"
        " \"to\": {\"name\": \"u{i}\", \"groups\": \"stated\"}}]}");
    assert_ok(buffer_append_text(&file, "model: {model_config: {groups: 45}}", &err));
    put_file(store, "v", "base.yaml", &file);
    assert_ok(buffer_append_text(&file, "base_config: [base.yaml]", &err));
    put_file(store, "v", "job.yaml", &file);
    sample_ckpt(&file, halves, COUNT_OF(halves), 1000);
    put_file(store, "v", "rank_0/m.ckpt", &file);
    sample_ckpt(&file, halves, COUNT_OF(halves), 5000);
    put_file(store, "v", "rank_1/m.ckpt", &file);
    assert_ok(buffer_append_text(&file, "{}", &err));
    put_file(store, "v", "config.json", &file);
    commit(store, "v",
           (struct commit_options){.layout = "two", .ranks = 2, .allow_equal_slices = true});
    sample_safetensors(&file, wholes, COUNT_OF(wholes));
    /* Its first tensor differs from that of "v" in a few places only. */
    for (size_t i = 0; i < 9000; i++)
        file.data[file.size - 9006 + i] = sample_byte(1, i % 4500) ^ (i % 7 == 0);
    put_file(store, "whole", "model.safetensors", &file);
    commit(store, "whole", (struct commit_options){0});
    assert_ok(version_open(store, "run", "v", NULL, &version, &err));
    return version;
}

static struct view_request spec_of(const struct request *request)
{
    struct view_query query = {request->subject, request->name, request->params, 0, NULL, NULL};
    struct view_request parsed;
    struct error err;

    while (query.param_count < PARAMS_MAX && request->params[query.param_count].key)
        query.param_count++;
    assert_ok(view_request_parse(&query, &parsed, &err));
    return parsed;
}

/* Appends the view's bytes and its ETag, and closes it. */
static int drain(struct view *view, struct buffer *out, struct error *err)
{
    const struct view_info *info = view_info(view);
    int rc = -1;

    if (buffer_append_fill(out, 0, info->size, err) == 0 &&
        view_read(view, 0, out->data + out->size - info->size, info->size, err) == 0)
        rc = buffer_append_text(out, info->etag, err);
    view_close(view);
    return rc;
}

/* A patch is made anew each time. */
static int open_any(struct version *version, const struct view_request *request, struct view **out,
                    struct error *err)
{
    static const char list[] =
        "{\"slices\": [{\"tensor\": \"t1\", \"slice\": \":,9:\"}, {\"tensor\": \"t2\"}]}";

    patch_cache_trim(version->store->patches, true);
    if (request->subject == VIEW_PATCH)
        return patch_view_open(version, &(struct view_other){"run", "whole"}, request, out, err);
    if (request->subject == VIEW_SLICES)
        return slices_open(version, request, (struct bytes){(const uint8_t *)list, strlen(list)},
                           out, err);
    return view_open(version, request, out, err);
}

typedef int answer_fn(struct version *version, const struct view_request *request,
                      struct buffer *out, struct error *err);

static int answer(struct version *version, const struct view_request *request, struct buffer *out,
                  struct error *err)
{
    const struct page page = {.limit = 10};
    struct view *view;
    json_t *reply = NULL;
    int rc;

    if (request->subject == VIEW_TENSOR_LIST)
        rc = report_tensors(version, request, page, &reply, err);
    else if (request->subject == VIEW_PLAN)
        rc = report_plan(version, request, page, &reply, err);
    else if (request->subject == VIEW_DIFF)
        rc = report_diff(version, request, &reply, err);
    else
        return open_any(version, request, &view, err) < 0 ? -1 : drain(view, out, err);
    if (rc == 0)
        rc = json_append(out, reply, err);
    json_decref(reply);
    return rc;
}

static int answer_hub(struct version *version, const struct view_request *request,
                      struct buffer *out, struct error *err)
{
    struct arena arena = {0};
    struct hub_file *files;
    struct view *view;
    size_t count = 0;
    int rc = hub_folder_list(version, &arena, &files, &count, err);

    (void)request;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = hub_folder_open(version, NULL, files[i].path, &view, err) < 0 ? -1
                                                                           : drain(view, out, err);
    arena_release(&arena);
    return rc;
}

static void fail_each(enum fault_kind kind, answer_fn *ask, struct version *version,
                      const struct view_request *request)
{
    struct buffer expected = {0};
    struct error err;
    bool faulted = true;

    assert_ok(ask(version, request, &expected, &err));
    for (unsigned long nth = 1; faulted; nth++) {
        struct buffer got = {0};
        int rc;

        fault_arm(kind, nth, false);
        rc = ask(version, request, &got, &err);
        faulted = fault_disarm();
        assert_true(faulted || (rc == 0 && nth > 1));
        if (rc < 0) {
            assert_int_equal(err.kind, kind == FAULT_ALLOC ? ERROR_NO_MEMORY : ERROR_IO);
        } else {
            assert_int_equal(got.size, expected.size);
            assert_memory_equal(got.data, expected.data, got.size);
        }
        buffer_release(&got);
    }
    buffer_release(&expected);
}

static void test_a_fault_gives_an_error_or_the_right_answer(void **state)
{
    struct version *version = fill_store(*state);

    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct view_request request = spec_of(&requests[i]);

        fail_each(FAULT_ALLOC, answer, version, &request);
        if (request.subject == VIEW_PATCH)
            fail_each(FAULT_IO, answer, version, &request);
    }
    fail_each(FAULT_ALLOC, answer_hub, version, NULL);
    version_close(version);
}

static void test_reads_in_any_order_give_the_same_bytes(void **state)
{
    struct version *version = fill_store(*state);
    static uint8_t block[3000];
    uint64_t seed = 1;
    struct error err;

    for (size_t i = 0; requests[i].subject != VIEW_TENSOR_LIST; i++) {
        struct view_request request = spec_of(&requests[i]);
        struct buffer whole = {0};
        struct view *view;

        assert_ok(answer(version, &request, &whole, &err));
        assert_ok(open_any(version, &request, &view, &err));
        for (int round = 0; round < 300; round++) {
            uint64_t offset = check_random_below(&seed, view_info(view)->size);
            size_t size = min_u64(1 + check_random_below(&seed, sizeof block),
                                  view_info(view)->size - offset);

            assert_ok(view_read(view, offset, block, size, &err));
            assert_memory_equal(block, whole.data + offset, size);
        }
        view_close(view);
        buffer_release(&whole);
    }
    version_close(version);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_a_fault_gives_an_error_or_the_right_answer),
        SAMPLE_TEST(test_reads_in_any_order_give_the_same_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
