/* Descriptions are rewritten rightly, or not at all if memory runs out. */
#include "base/fault.h"
#include "base/json.h"
#include "layouts/mindspore/mindformers.h"
#include "layouts/pytorch/dcp.h"
#include "tests/unit/check.h"

typedef int rewrite_fn(struct bytes text, const struct tensor_changes *changes, struct buffer *out,
                       struct error *err);

static int rewrite_metadata(struct bytes text, const struct tensor_changes *changes,
                            struct buffer *out, struct error *err)
{
    json_t *document = NULL;
    int rc = mindformers_rewrite(text, changes, &document, err);

    if (rc == 0)
        rc = json_append(out, document, err);
    json_decref(document);
    return rc;
}

/* "a" is renamed and cast, "b" is left out and "c" stays. */
static void check_rewrite(rewrite_fn *rewrite, const char *before, const char *after)
{
    struct bytes text = {(const uint8_t *)before, strlen(before)};
    struct tensor_changes changes = {0};
    struct error err;
    bool faulted = true;

    assert_ok(tensor_changes_add(&changes, (struct tensor_change){"a", "it's", DTYPE_F16}, &err));
    assert_ok(tensor_changes_add(&changes, (struct tensor_change){.stored_name = "b"}, &err));
    for (unsigned long nth = 1; faulted; nth++) {
        struct buffer out = {0};

        fault_arm(FAULT_ALLOC, nth, false);
        int rc = rewrite(text, &changes, &out, &err);

        faulted = fault_disarm();
        assert_true(faulted || (rc == 0 && nth > 1));
        if (rc < 0)
            assert_int_equal(err.kind, ERROR_NO_MEMORY);
        else
            assert_string_equal(buffer_text(&out), after);
        buffer_release(&out);
    }
    tensor_changes_release(&changes);
}

static void test_pytorchs_offsets_follow_their_tensors(void **state)
{
    (void)state;
    check_rewrite(dcp_rewrite, "{\"a\": [1], \"b\": [2], \"c\": [3]}", "{\"it's\":[1],\"c\":[3]}");
    check_rewrite(dcp_rewrite, "{ \"c\": [3] }", "{ \"c\": [3] }");
}

static void test_mindformers_metadata_follows_its_tensors(void **state)
{
    (void)state;
    check_rewrite(rewrite_metadata,
                  "{\"state_dict_metadata\": {\"a\": {\"properties\": {\"dtype\": \"Float32\"}},"
                  "\"b\": {}, \"c\": {}},"
                  "\"storage_data\": {\"('a', (1,))\": 1, \"('b', (0,))\": 2, \"('c', (0,))\": 3}}",
                  "{\"state_dict_metadata\":{\"it's\":{\"properties\":{\"dtype\":\"Float16\"}},"
                  "\"c\":{}},\"storage_data\":{\"(\\\"it's\\\", (1,))\":1,\"('c', (0,))\":3}}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pytorchs_offsets_follow_their_tensors),
        cmocka_unit_test(test_mindformers_metadata_follows_its_tensors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
