#include "storage/s3/listing.h"

#include <string.h>

#include "base/text.h"
#include "storage/s3/text.h"
#include "storage/s3/xml.h"

/* A key has up to 1,024 bytes, and escaping may triple them. */
enum { TEXT_ROOM = 4096 };

struct s3_listing {
    struct s3_client *client;
    object_fn *each;
    void *context;
    bool first_version;
    char position[TEXT_ROOM]; /* A marker in the first version, and a token in the second. */
    bool escaped;             /* This page's keys are. */
    char key[TEXT_ROOM], time[64], size[32];
};

/* Keys are asked for escaped, since another program's may hold bytes that XML cannot carry. */
static int request_page(struct s3_listing *listing, struct s3_request *request, struct error *err)
{
    const char *position = listing->position;
    bool first = listing->first_version;
    struct buffer query = {0};
    int rc = -1;

    if (s3_add_parameter(&query, "continuation-token", first ? "" : position, err) == 0 &&
        s3_add_parameter(&query, "encoding-type", "url", err) == 0 &&
        s3_add_parameter(&query, "list-type", first ? "" : "2", err) == 0 &&
        s3_add_parameter(&query, "marker", first ? position : "", err) == 0 &&
        s3_add_parameter(&query, "max-keys", request->once ? "1" : "1000", err) == 0 &&
        s3_add_parameter(&query, "prefix", s3_client_config(listing->client)->prefix, err) == 0) {
        request->query = buffer_text(&query);
        rc = s3_client_send(listing->client, request, err);
        request->query = NULL;
    }
    buffer_release(&query);
    return rc;
}

/* A store that lacks the second version either refuses it, or answers as if asked for the first. */
static int fetch_page(struct s3_listing *listing, struct buffer *text, struct error *err)
{
    struct s3_request request = {.method = "GET", .text = text};

    if (request_page(listing, &request, err) == 0)
        return 0;
    if (listing->first_version || *listing->position ||
        (request.status != 400 && request.status != 405 && request.status != 501))
        return -1;
    listing->first_version = true;
    return request_page(listing, &request, err);
}

/* Moves the position past the page. The whole page is checked here, before a key is visited. */
static int read_page_end(struct s3_listing *listing, struct bytes page, bool *more,
                         struct error *err)
{
    char truncated[8], encoding[8], token[TEXT_ROOM], marker[TEXT_ROOM], *next;
    const struct xml_field fields[] = {
        XML_FIELD("IsTruncated", truncated),       XML_FIELD("EncodingType", encoding),
        XML_FIELD("NextContinuationToken", token), XML_FIELD("NextMarker", marker),
        XML_FIELD("Contents/Key", listing->key),   {0},
    };

    if (xml_read(page, fields, err) < 0)
        return -1;
    *more = strcmp(truncated, "true") == 0;
    if (!*more && strcmp(truncated, "false") != 0)
        return error_set(err, ERROR_BAD_FORMAT, "the reply has no IsTruncated");
    listing->escaped = strcmp(encoding, "url") == 0;
    listing->first_version = !*token;
    next = *token ? token : *marker ? marker : listing->key;
    if (listing->first_version && listing->escaped)
        s3_unescape(next);
    if (*more && (!*next || strcmp(next, listing->position) == 0))
        return error_set(err, ERROR_BAD_FORMAT, "a page does not lead on to the next");
    memcpy(listing->position, next, strlen(next) + 1);
    return 0;
}

/* An entry that cannot be read is passed over: the sweep then leaves its object alone. */
static int visit_entry(void *context, struct error *err)
{
    struct s3_listing *listing = context;
    const char *prefix = s3_client_config(listing->client)->prefix;
    struct listed_object object = {.key = listing->key + strlen(prefix)};
    time_t written_at;

    if (listing->escaped)
        s3_unescape(listing->key);
    if (!text_starts_with(listing->key, prefix) ||
        strlen(listing->key) != strlen(prefix) + OBJECT_KEY_SIZE - 1 ||
        !s3_parse_time(listing->time, &written_at))
        return 0;
    object.written_at = written_at * 1000;
    (void)text_parse_u64(listing->size, strlen(listing->size), &object.size);
    return listing->each(&object, listing->context, err);
}

static int visit_page(struct s3_listing *listing, struct bytes page, bool *more, struct error *err)
{
    const struct xml_field fields[] = {
        XML_FIELD("Contents/Key", listing->key),
        XML_FIELD("Contents/LastModified", listing->time),
        XML_FIELD("Contents/Size", listing->size),
        {0},
    };

    if (read_page_end(listing, page, more, err) < 0) {
        error_recode(err, CODE_BLOBS_UNAVAILABLE);
        return error_wrap(err, "%s gave no S3 listing; check AWS_ENDPOINT_URL",
                          s3_client_config(listing->client)->location);
    }
    return xml_read_records(page, fields, "Contents", visit_entry, listing, err);
}

int s3_list(struct s3_client *client, object_fn *each, void *context, struct error *err)
{
    struct s3_listing listing = {.client = client, .each = each, .context = context};
    struct buffer text = {0};
    int rc = 0;

    for (bool more = true; rc == 0 && more;) {
        rc = fetch_page(&listing, &text, err);
        if (rc == 0)
            rc = visit_page(&listing, (struct bytes){text.data, text.size}, &more, err);
    }
    buffer_release(&text);
    return rc;
}

int s3_list_probe(struct s3_client *client, struct error *err)
{
    struct s3_listing listing = {.client = client, .first_version = true};

    return request_page(&listing, &(struct s3_request){.method = "GET", .once = true}, err);
}
