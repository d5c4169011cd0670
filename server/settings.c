#include "server/settings.h"

#include <ctype.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/text.h"
#include "server/units.h"

enum { COUNT_MAX = 1000000, SPARE_CONNECTIONS_MIN = 8, MEMORY_MIN = 32 << 20, NAME_ROOM = 40 };

/* How a flag's text becomes its field. */
struct kind {
    bool (*parse)(const char *text, void *field);
    const char *expected;
};

static bool parse_text(const char *text, void *field)
{
    *(const char **)field = text;
    return *text != '\0';
}

/* A name with a port, a scheme or a star would never match. */
static bool parse_hosts(const char *text, void *field)
{
    bool bracketed = false;

    for (const char *at = text; *at; at++) {
        bracketed = *at == '[' || (bracketed && *at != ']');
        if (!isalnum((unsigned char)*at) && !strchr(bracketed ? "[:." : ".-_, ]", *at))
            return false;
    }
    return parse_text(text, field) && !bracketed;
}

static bool parse_switch(const char *text, void *field)
{
    bool on = !strcasecmp(text, "true") || !strcmp(text, "1") || !strcasecmp(text, "yes");

    *(bool *)field = on;
    return on || !strcasecmp(text, "false") || !strcmp(text, "0") || !strcasecmp(text, "no");
}

static bool parse_log_format(const char *text, void *field)
{
    *(bool *)field = !strcmp(text, "json");
    return *(bool *)field || !strcmp(text, "text");
}

static bool parse_off(const char *text, void *field)
{
    *(bool *)field = !strcmp(text, "off");
    return *(bool *)field || !strcmp(text, "on");
}

static bool parse_number(const char *text, void *field)
{
    uint64_t value = 0;
    bool valid = text_parse_u64(text, strlen(text), &value) && value <= COUNT_MAX;

    *(unsigned *)field = (unsigned)value;
    return valid;
}

static bool parse_count(const char *text, void *field)
{
    return parse_number(text, field) && *(unsigned *)field > 0;
}

/* The store reads 0 as "no limit", which is not what someone who typed 0 would expect. */
static bool parse_size(const char *text, void *field)
{
    uint64_t bytes = 0;
    bool valid = units_parse_size(text, &bytes) && bytes > 0;

    memcpy(field, &bytes, sizeof bytes);
    return valid;
}

static bool parse_duration(const char *text, void *field)
{
    return units_parse_duration(text, field) && *(int64_t *)field > 0;
}

static const struct kind TEXT = {parse_text, "a value"};
static const struct kind HOSTS = {parse_hosts, "host names between commas, with no ports"};
static const struct kind SWITCH = {parse_switch, "true or false"};
static const struct kind LOG_FORMAT = {parse_log_format, "text or json"};
static const struct kind OFF = {parse_off, "on or off"};
static const struct kind NUMBER = {parse_number, "a whole number up to 1000000"};
static const struct kind COUNT = {parse_count, "a whole number from 1 to 1000000"};
static const struct kind SIZE = {parse_size, "a size such as 64M or 500G"};
static const struct kind DURATION = {parse_duration, "a span such as 90s, 30m, 24h or 7d"};

#define FIELD(member) offsetof(struct settings, member)

static const struct flag {
    const char *name, *operand;
    const struct kind *kind;
    size_t offset;
    enum flag_group group;
    const char *fallback; /* NULL leaves the field zeroed. */
    const char *help;
} FLAGS[] = {
    {"data", "DIR", &TEXT, FIELD(store.data_dir), FLAGS_STORE, "./ckptd-data", "the data folder"},
    {"blobs", "URL", &TEXT, FIELD(store.blobs_url), FLAGS_STORE, NULL,
     "keep blobs in s3://BUCKET/PREFIX; reads the AWS_* variables"},
    {"index", "URL", &TEXT, FIELD(store.index_url), FLAGS_STORE, NULL,
     "keep the index in postgres://USER@HOST/DATABASE"},
    {"cache-bytes", "SIZE", &SIZE, FIELD(store.cache_bytes), FLAGS_STORE, NULL,
     "local disk for blobs that come from S3"},
    {"repair", "", &SWITCH, FIELD(store.repair), FLAGS_FSCK, NULL,
     "mend the index, and accept it so that collection resumes"},
    {"listen", "HOST:PORT", &TEXT, FIELD(listen), FLAGS_SERVE, "127.0.0.1:8570",
     "port 0 picks a free one"},
    {"tokens", "FILE", &TEXT, FIELD(tokens), FLAGS_SERVE, NULL,
     "one TOKEN SCOPE [RUN-GLOB] per line; reread when it changes"},
    {"allow-anonymous", "", &SWITCH, FIELD(allow_anonymous), FLAGS_SERVE, NULL,
     "serve other machines with no tokens"},
    {"allowed-hosts", "NAMES", &HOSTS, FIELD(allowed_hosts), FLAGS_SERVE, NULL,
     "with no tokens, answer only as localhost and as these"},
    {"tls-cert", "FILE", &TEXT, FIELD(tls_cert), FLAGS_SERVE, NULL, "a certificate chain in PEM"},
    {"tls-key", "FILE", &TEXT, FIELD(tls_key), FLAGS_SERVE, NULL, "its private key in PEM"},
    {"max-bytes", "SIZE", &SIZE, FIELD(store.max_bytes), FLAGS_SERVE, NULL,
     "cap the stored bytes, as in 500G"},
    {"memory-bytes", "SIZE", &SIZE, FIELD(store.memory_bytes), FLAGS_SERVE, NULL,
     "the budget for large buffers"},
    {"compress", "on|off", &OFF, FIELD(store.compress_off), FLAGS_SERVE, "on",
     "compress older versions in the background"},
    {"open-ttl", "SPAN", &DURATION, FIELD(store.open_ttl_ms), FLAGS_SERVE, "24h",
     "drop an open version after this long unwritten"},
    {"hub-file-bytes", "SIZE", &SIZE, FIELD(store.hub_file_bytes), FLAGS_SERVE, NULL,
     "the hub shards a larger weights file (default: 50 GB)"},
    {"max-downloads", "N", &COUNT, FIELD(max_downloads), FLAGS_SERVE, "512",
     "large downloads at once; more wait their turn"},
    {"max-uploads", "N", &COUNT, FIELD(max_uploads), FLAGS_SERVE, "128", "uploads at once"},
    {"max-connections", "N", &COUNT, FIELD(max_connections), FLAGS_SERVE, NULL,
     "open connections (default: the two above, and 8192 more)"},
    {"idle-seconds", "N", &COUNT, FIELD(idle_seconds), FLAGS_SERVE, "120",
     "drop a client that makes no progress"},
    {"drain-seconds", "N", &NUMBER, FIELD(drain_seconds), FLAGS_SERVE, "20",
     "how long SIGTERM waits for requests"},
    {"log-format", "FORMAT", &LOG_FORMAT, FIELD(json_logs), FLAGS_SERVE, "text", "text or json"},
};

static void variable_name(const struct flag *flag, char name[NAME_ROOM])
{
    snprintf(name, NAME_ROOM, "CKPTD_%s", flag->name);
    for (; *name; name++)
        *name = (char)(*name == '-' ? '_' : toupper((unsigned char)*name));
}

static const struct flag *find_flag(unsigned groups, const char *name, size_t size)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++)
        if ((flag->group & groups) && strlen(flag->name) == size && !memcmp(flag->name, name, size))
            return flag;
    return NULL;
}

/* Sorts the arguments into each flag's text and the operands. */
static int read_arguments(unsigned groups, char *const *arguments, const char **texts,
                          struct settings *settings, struct error *err)
{
    for (bool flags_ended = false; *arguments; arguments++) {
        const char *word = *arguments;
        size_t size = strcspn(word, "=");

        if (flags_ended || *word != '-') {
            if (settings->operand_count == OPERANDS_MAX)
                return error_set(err, ERROR_BAD_REQUEST, "too many arguments");
            settings->operands[settings->operand_count++] = word;
            continue;
        }
        flags_ended = !strcmp(word, "--");
        if (flags_ended)
            continue;
        const struct flag *flag = word[1] == '-' ? find_flag(groups, word + 2, size - 2) : NULL;

        if (!flag)
            return error_set(err, ERROR_BAD_REQUEST, "unknown flag %.*s", (int)size, word);
        if (word[size])
            texts[flag - FLAGS] = word + size + 1;
        else if (flag->kind == &SWITCH)
            texts[flag - FLAGS] = "true";
        else if (arguments[1] && !text_starts_with(arguments[1], "--"))
            texts[flag - FLAGS] = *++arguments;
        else
            return error_set(err, ERROR_BAD_REQUEST, "%s needs %s", word, flag->operand);
    }
    return 0;
}

static int set_field(const struct flag *flag, const char *given, struct settings *settings,
                     struct error *err)
{
    char variable[NAME_ROOM];

    variable_name(flag, variable);
    const char *text = given ? given : getenv(variable);

    if (!given && (!text || !*text))
        text = flag->fallback;
    if (text && !flag->kind->parse(text, (char *)settings + flag->offset))
        return error_set(err, ERROR_BAD_REQUEST, "%s%s needs %s, not '%s'", given ? "--" : "",
                         given ? flag->name : variable, flag->kind->expected, text);
    return 0;
}

static int check_serving(struct settings *settings, struct error *err)
{
    /* With the downloads, the line then has room for a thousand pods of eight ranks each. */
    enum { SPARE_CONNECTIONS = 8192 };
    unsigned heavy = settings->max_downloads + settings->max_uploads;

    if (!settings->tls_cert != !settings->tls_key)
        return error_set(err, ERROR_BAD_REQUEST, "--tls-cert and --tls-key go together");
    if (settings->store.memory_bytes && settings->store.memory_bytes < MEMORY_MIN)
        return error_set(err, ERROR_BAD_REQUEST, "--memory-bytes must be at least %dM",
                         MEMORY_MIN >> 20);
    if (!settings->max_connections)
        settings->max_connections = heavy + SPARE_CONNECTIONS;
    if (settings->max_connections < heavy + SPARE_CONNECTIONS_MIN)
        return error_set(err, ERROR_BAD_REQUEST,
                         "--max-connections must be at least %u, to leave room for probes; or "
                         "lower --max-downloads and --max-uploads",
                         heavy + SPARE_CONNECTIONS_MIN);
    return 0;
}

int settings_parse(unsigned groups, char *const *arguments, struct settings *out, struct error *err)
{
    const char *texts[COUNT_OF(FLAGS)] = {0};
    struct settings settings = {0};

    if (read_arguments(groups, arguments, texts, &settings, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        if ((FLAGS[i].group & groups) && set_field(&FLAGS[i], texts[i], &settings, err) < 0)
            return -1;
    if ((groups & FLAGS_SERVE) && check_serving(&settings, err) < 0)
        return -1;
    *out = settings;
    return 0;
}

void settings_print_help(unsigned groups, FILE *out)
{
    char usage[NAME_ROOM];

    for (const struct flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        if (!(flag->group & groups))
            continue;
        snprintf(usage, sizeof usage, "--%s %s", flag->name, flag->operand);
        fprintf(out, "  %-21s %s", usage, flag->help);
        if (flag->fallback)
            fprintf(out, " (default: %s)", flag->fallback);
        fputc('\n', out);
    }
    fputs("\nEach flag is also a variable: --cache-bytes is CKPTD_CACHE_BYTES.\n", out);
}
