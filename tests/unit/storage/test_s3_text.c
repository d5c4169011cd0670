/* The parts of the S3 back end that talk to nobody. */
#include "tests/unit/check.h"

#include "storage/s3/config.h"
#include "storage/s3/xml.h"

static int set_variables(void **state)
{
    (void)state;
    return setenv("AWS_ACCESS_KEY_ID", "id", 1) | setenv("AWS_SECRET_ACCESS_KEY", "secret", 1) |
           setenv("AWS_REGION", "eu-west-1", 1) | unsetenv("AWS_ENDPOINT_URL_S3") |
           unsetenv("AWS_SESSION_TOKEN");
}

static void test_a_url_gives_the_address_and_the_prefix(void **state)
{
    static const char *const CASES[][4] = {
        {"", "s3://b", "https://b.s3.eu-west-1.amazonaws.com/", ""},
        {"", "s3://a.b/x/y/", "https://s3.eu-west-1.amazonaws.com/a.b/", "x/y/"},
        {"", "s3://b/?addressing=path", "https://s3.eu-west-1.amazonaws.com/b/", ""},
        {"http://store:9000/", "s3://b/x y", "http://store:9000/b/", "x y/"},
        {"https://store", "s3://b/x?addressing=virtual", "https://b.store/", "x/"},
    };
    struct arena arena = {0};
    struct s3_config config;
    struct error err;

    (void)state;
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        setenv("AWS_ENDPOINT_URL", CASES[i][0], 1);
        assert_ok(s3_config_read(CASES[i][1], &arena, &config, &err));
        assert_string_equal(config.bucket_url, CASES[i][2]);
        assert_string_equal(config.prefix, CASES[i][3]);
    }
    assert_refused(s3_config_read("gs://b", &arena, &config, &err), ERROR_BAD_REQUEST, "s3://");
    assert_refused(s3_config_read("s3://b/../x", &arena, &config, &err), ERROR_BAD_REQUEST, "dot");
    unsetenv("AWS_SECRET_ACCESS_KEY");
    assert_refused(s3_config_read("s3://b", &arena, &config, &err), ERROR_BAD_REQUEST,
                   "AWS_SECRET");
    arena_release(&arena);
}

static void test_xml_cut_anywhere_gives_the_whole_text_or_none(void **state)
{
    static const char XML[] = "<KeyCount>1</KeyCount><Key>a&amp;lt;b&#39;&</Key>";

    (void)state;
    for (size_t size = 0; size < sizeof XML; size++) {
        struct bytes cut = {(const uint8_t *)XML, size};
        char text[16], small[4];

        assert_int_equal(xml_text(cut, "Key", text, sizeof text), size == sizeof XML - 1);
        assert_string_equal(text, size == sizeof XML - 1 ? "a&lt;b'&" : "");
        assert_false(xml_text(cut, "Key", small, sizeof small));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_url_gives_the_address_and_the_prefix, set_variables),
        cmocka_unit_test(test_xml_cut_anywhere_gives_the_whole_text_or_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
