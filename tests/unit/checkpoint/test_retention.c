/* The rules of retention that depend on time, with the clock moved by hand. */
#include "tests/unit/check.h"

#include "base/clock.h"
#include "checkpoint/catalog/listing.h"
#include "checkpoint/catalog/retention.h"
#include "checkpoint/catalog/tags.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/commit/commit.h"
#include "tests/unit/checkpoint/upload_samples.h"

enum { MINUTE_MS = 60 * 1000, HOUR_MS = 60 * MINUTE_MS };

static struct bytes text(const char *json)
{
    return (struct bytes){(const uint8_t *)json, strlen(json)};
}

/* Also moves the clock to the start of an hour. */
static void set_policy(struct store *store, const char *policy)
{
    char etag[RETENTION_ETAG_SIZE];
    json_t *reply = NULL;
    struct error err;

    assert_ok(retention_put(store, "run", text(policy), false, (struct precondition){0}, &reply,
                            etag, &err));
    json_decref(reply);
    clock_shift_ms(HOUR_MS - clock_now_ms() % HOUR_MS);
}

static void commit_after(struct store *store, int minutes, const char *name)
{
    struct commit_options options = {0};
    struct upload_request request;
    struct buffer file = {0};
    struct error err;

    clock_shift_ms((int64_t)minutes * MINUTE_MS);
    sample_safetensors(&file, &(struct sample_tensor){1, 8}, 1);
    request = sample_request(NULL, &file);
    request.version = name;
    request.commit = &options;
    assert_ok(sample_upload(store, &request, &file, file.size, 1, NULL, &err));
    buffer_release(&file);
}

/* Each version's name is one letter; the newest comes first. */
static void assert_kept(struct store *store, const char *wanted)
{
    json_t *list = NULL, *version;
    char names[16] = "";
    struct error err;
    size_t at;

    assert_ok(listing_versions(store, "run", (struct page){.limit = 15}, &list, &err));
    json_array_foreach (json_object_get(list, "versions"), at, version)
        names[at] = json_string_value(json_object_get(version, "name"))[0];
    json_decref(list);
    assert_string_equal(names, wanted);
}

static void test_the_first_commit_of_each_window_stays_and_so_does_the_newest(void **state)
{
    set_policy(*state, "{\"keep_every_minutes\": 30}");
    commit_after(*state, 5, "a");
    commit_after(*state, 10, "b");
    assert_kept(*state, "ba");
    commit_after(*state, 10, "c");
    commit_after(*state, 10, "d");
    commit_after(*state, 10, "e");
    assert_kept(*state, "eda");
    commit_after(*state, 600, "f");
    assert_kept(*state, "fda");
}

static void test_a_version_is_spared_for_an_hour_after_its_tag_moves_on(void **state)
{
    json_t *reply = NULL;
    struct error err;
    bool created;

    set_policy(*state, "{\"keep_last\": 1}");
    for (const char *name = "a\0b\0"; *name; name += 2) {
        commit_after(*state, 120, name);
        assert_ok(tags_put(*state, "run", "prod", text("{\"version\": \"latest\"}"),
                           (struct precondition){0}, &created, &reply, &err));
        json_decref(reply);
    }
    commit_after(*state, 58, "c");
    assert_kept(*state, "cba");
    commit_after(*state, 3, "d");
    assert_kept(*state, "db");
}

static void read_after(struct store *store, int seconds, const char *reference, char *id)
{
    struct version *version = NULL;
    struct error err;

    clock_shift_ms((int64_t)seconds * 1000);
    assert_ok(version_open_for_reader(store, "run", reference, NULL, &version, &err));
    memcpy(id, version->row.id, VERSION_ID_SIZE);
    version_close(version);
}

static void test_a_version_is_spared_for_ten_minutes_after_its_last_read_by_id(void **state)
{
    char id[VERSION_ID_SIZE];

    set_policy(*state, "{\"keep_last\": 1}");
    commit_after(*state, 0, "a");
    read_after(*state, 0, "a", id);
    commit_after(*state, 0, "b");
    assert_kept(*state, "b");
    read_after(*state, 0, "latest", id);
    read_after(*state, 0, id, id);
    read_after(*state, 300, id, id);
    /* This one is not written, since the one before has paid for it. */
    read_after(*state, 40, id, id);
    commit_after(*state, 10, "c");
    assert_kept(*state, "cb");
    commit_after(*state, 1, "d");
    assert_kept(*state, "d");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(test_the_first_commit_of_each_window_stays_and_so_does_the_newest),
        SAMPLE_TEST(test_a_version_is_spared_for_an_hour_after_its_tag_moves_on),
        SAMPLE_TEST(test_a_version_is_spared_for_ten_minutes_after_its_last_read_by_id),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
