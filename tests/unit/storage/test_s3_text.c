/* The parts of the S3 back end that talk to nobody. */
#include "tests/unit/check.h"

#include "storage/s3/config.h"
#include "storage/s3/signature.h"
#include "storage/s3/text.h"
#include "storage/s3/xml.h"

static int set_variables(void **state)
{
    (void)state;
    return clearenv() || setenv("AWS_ACCESS_KEY_ID", "id", 1) ||
           setenv("AWS_SECRET_ACCESS_KEY", "secret", 1) || setenv("AWS_REGION", "eu-west-1", 1);
}

static void test_a_url_gives_the_address_and_the_prefix(void **state)
{
    static const char *const CASES[][4] = {
        {"", "s3://b", "https://b.s3.eu-west-1.amazonaws.com/", ""},
        {"", "s3://a.b/x/y/", "https://s3.eu-west-1.amazonaws.com/a.b/", "x/y/"},
        {"", "s3://b/?addressing=path", "https://s3.eu-west-1.amazonaws.com/b/", ""},
        {"http://store:9000/", "s3://b/x y", "http://store:9000/b/", "x y/"},
        {"https://store", "s3://b/x?addressing=virtual", "https://b.store/", "x/"},
        {"https://obs.r.myhuaweicloud.com", "s3://b", "https://b.obs.r.myhuaweicloud.com/", ""},
        {"http://oss-r.aliyuncs.com:80/", "s3://b", "http://b.oss-r.aliyuncs.com:80/", ""},
        {"http://r.aliyuncs.com", "s3://b?addressing=path", "http://r.aliyuncs.com/b/", ""},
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

static void test_only_a_variable_chooses_a_source_of_credentials(void **state)
{
    struct arena arena = {0};
    struct s3_config config;
    struct error err;

    (void)state;
    unsetenv("AWS_ACCESS_KEY_ID");
    setenv("AWS_PROFILE", "p", 1);
    setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/credentials", 1);
    assert_refused(s3_config_read("s3://b", &arena, &config, &err), ERROR_BAD_REQUEST, "FULL_URI");

    setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1.invalid/", 1);
    assert_refused(s3_config_read("s3://b", &arena, &config, &err), ERROR_BAD_REQUEST, "https://");
    setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://[::1]:1/", 1);
    assert_ok(s3_config_read("s3://b", &arena, &config, &err));
    assert_int_equal(config.source.kind, S3_SOURCE_CONTAINER);

    setenv("AWS_SHARED_CREDENTIALS_FILE", "shared", 1);
    assert_ok(s3_config_read("s3://b", &arena, &config, &err));
    assert_string_equal(config.source.file, "shared");

    setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token", 1);
    assert_refused(s3_config_read("s3://b", &arena, &config, &err), ERROR_BAD_REQUEST, "ROLE_ARN");
    setenv("AWS_ROLE_ARN", "role", 1);
    assert_ok(s3_config_read("s3://b", &arena, &config, &err));
    assert_string_equal(config.source.url, "https://sts.eu-west-1.amazonaws.com");
    arena_release(&arena);
}

static void test_times_are_read_in_each_spelling(void **state)
{
    static const char *const SAME[] = {"2013-05-24T00:00:00Z", "2013-05-24T00:00:00.999Z",
                                       "2013-05-24T08:00:00+08:00", "2013-05-24T00:00:00"};
    time_t time = 0;

    (void)state;
    for (size_t i = 0; i < sizeof SAME / sizeof *SAME; i++) {
        assert_true(s3_parse_time(SAME[i], &time));
        assert_int_equal(time, 1369353600);
    }
    assert_false(s3_parse_time("2013-05-24", &time));
}

/* The example of a listing in Amazon's "Signature Calculations for the Authorization Header". */
static void test_the_signature_is_that_of_amazons_example(void **state)
{
    static const struct s3_credentials KEYS = {.access_key = "AKIAIOSFODNN7EXAMPLE",
                                               .secret_key =
                                                   "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    struct s3_signed request = {
        "GET",       "https://examplebucket.s3.amazonaws.com:443/?max-keys=2&prefix=J",
        "us-east-1", digest_of("", 0),
        "",          1369353600};
    struct buffer headers = {0};
    struct error err;

    (void)state;
    assert_ok(s3_sign(&request, &KEYS, &headers, &err));
    assert_non_null(strstr(buffer_text(&headers),
                           "=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7\n"));
    buffer_release(&headers);
}

static void test_xml_is_read_whole_or_refused(void **state)
{
    static const char XML[] = "<R xmlns='urn:s3'><Key a='b'>a&amp;lt;&#xe9;<![CDATA[<]]></Key>"
                              "<!-- <Key>no</Key> --><Other><Key>no</Key></Other></R>";
    static const char DOCTYPE[] = "<!DOCTYPE R [<!ENTITY a 'b'>]><R><Key>&a;</Key></R>";
    char text[16], small[4];
    const struct xml_field fields[] = {XML_FIELD("Key", text), XML_FIELD("Key", small), {0}};
    struct error err;

    (void)state;
    for (size_t size = 0; size < strlen(XML); size++)
        assert_refused(xml_read((struct bytes){(const uint8_t *)XML, size}, fields, &err),
                       ERROR_BAD_FORMAT, "malformed");
    assert_ok(xml_read((struct bytes){(const uint8_t *)XML, strlen(XML)}, fields, &err));
    assert_string_equal(text, "a&lt;é<");
    assert_string_equal(small, "a&l");
    assert_refused(
        xml_read((struct bytes){(const uint8_t *)DOCTYPE, strlen(DOCTYPE)}, fields, &err),
        ERROR_BAD_FORMAT, "DOCTYPE");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_url_gives_the_address_and_the_prefix, set_variables),
        cmocka_unit_test_setup(test_only_a_variable_chooses_a_source_of_credentials, set_variables),
        cmocka_unit_test(test_times_are_read_in_each_spelling),
        cmocka_unit_test(test_the_signature_is_that_of_amazons_example),
        cmocka_unit_test(test_xml_is_read_whole_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
