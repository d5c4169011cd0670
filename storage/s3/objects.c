#include "storage/s3/objects.h"

#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/log.h"
#include "base/mem.h"
#include "storage/blobs/guard.h"
#include "storage/blobs/writer.h"
#include "storage/s3/client.h"
#include "storage/s3/listing.h"
#include "storage/s3/local_cache.h"

enum { TRANSFERS = 16, FEWEST_MAPPED = 8, MOST_MAPPED = 8192 };

struct bucket {
    struct object_store base;
    struct s3_client *client;
    struct local_cache *cache;
    atomic_bool versioned; /* A DELETE has only added a delete marker. */
};

static struct s3_client *client_of(struct object_store *store)
{
    return ((struct bucket *)store)->client;
}

static struct local_cache *cache_of(struct object_store *store)
{
    return ((struct bucket *)store)->cache;
}

static void free_bucket(struct object_store *store)
{
    local_cache_free(cache_of(store));
    s3_client_free(client_of(store));
    free(store);
}

/* It asks for an object that does not exist, since a listing may be slow while all else is well. A
 * store that throttles is there, and other replicas would fare no better. */
static int ready(struct object_store *store, struct error *err)
{
    struct s3_request request = {.method = "GET", .key = "readyz", .once = true};

    if (s3_client_send(client_of(store), &request, err) == 0 || err->kind == ERROR_NOT_FOUND ||
        request.throttled)
        return 0;
    /* Keys that may list only their prefix can be told "forbidden" for "missing". */
    return request.status == 403 ? s3_list_probe(client_of(store), err) : -1;
}

static int free_bytes(struct object_store *store, uint64_t *out, struct error *err)
{
    (void)store;
    (void)err;
    *out = INT64_MAX;
    return 0;
}

static int put(struct object_store *store, struct object_write *write, struct bytes bytes,
               struct error *err)
{
    struct digest digest;
    struct s3_request request = {
        .method = "PUT", .key = write->key, .body = bytes, .digest = &digest};

    if (!object_key_parse(write->key, NULL, &digest))
        return error_set(err, ERROR_DAMAGED, "'%s' is no object's key", write->key);
    if (write->encoded && blob_guarded_digest(bytes, &digest, err) < 0)
        return -1;
    return s3_client_send(client_of(store), &request, err);
}

static int send_for_object(struct s3_client *client, struct s3_request *request, size_t size,
                           struct error *err)
{
    if (s3_client_send(client, request, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? error_set(err, ERROR_DAMAGED, "%s", err->message)
                                            : -1;
    if (request->length >= 0 && (uint64_t)request->length != size)
        return error_set(err, ERROR_DAMAGED, "its object has %lld bytes instead of %zu",
                         (long long)request->length, size);
    return 0;
}

static int fetch(void *client, const char *key, size_t size, int fd, struct error *err)
{
    struct s3_request request = {.method = "GET", .key = key, .file = fd, .file_limit = size};

    return send_for_object(client, &request, size, err);
}

struct comparison {
    struct bytes expected;
    const char *etag;
    bool equal;
};

static int compare_etag(void *context, struct error *err)
{
    struct comparison *comparison = context;
    unsigned char sum[EVP_MAX_MD_SIZE];
    char hex[2 * EVP_MAX_MD_SIZE + 1];
    unsigned size = 0;

    (void)err;
    if (!EVP_Digest(comparison->expected.data, comparison->expected.size, sum, &size, EVP_md5(),
                    NULL))
        return 0;
    hex_encode(sum, size, hex);
    comparison->equal = strncasecmp(comparison->etag, hex, strlen(hex)) == 0;
    return 0;
}

/* The ETag of an object is the store's own MD5 of its bytes. Where it is something else, as in a
 * bucket that is encrypted with KMS, the object is read. With no expected.data, only the size is
 * checked. */
static int confirm(struct object_store *store, const char *key, struct bytes expected,
                   struct error *err)
{
    struct s3_request head = {.method = "HEAD", .key = key};
    struct comparison comparison = {.expected = expected, .etag = head.etag};
    struct buffer stored = {0};
    struct s3_request get = {.method = "GET", .key = key, .text = &stored};
    int rc;

    if (send_for_object(client_of(store), &head, expected.size, err) < 0 ||
        (expected.data && blob_guard(compare_etag, &comparison, err) < 0))
        return -1;
    if (!expected.data || comparison.equal)
        return 0;
    rc = send_for_object(client_of(store), &get, expected.size, err);
    if (rc == 0)
        rc = blob_guarded_equal(expected, (struct bytes){stored.data, stored.size},
                                &comparison.equal, err);
    buffer_release(&stored);
    if (rc == 0 && !comparison.equal)
        return error_set(err, ERROR_DAMAGED, "its object has other bytes");
    return rc;
}

static int map_object(struct object_store *store, const char *key, size_t size, bool fresh,
                      struct object_map *out, struct error *err)
{
    return local_cache_map(cache_of(store), key, size, fresh, out, err);
}

static void unmap_object(struct object_store *store, struct object_map *map)
{
    local_cache_unmap(cache_of(store), map);
}

static bool unchanged(struct object_store *store, const char *key, const struct object_map *map)
{
    return local_cache_unchanged(cache_of(store), key, map);
}

static int remove_object(struct object_store *store, const char *key, struct error *err)
{
    struct s3_request request = {.method = "DELETE", .key = key};

    (void)local_cache_drop(cache_of(store), key);
    if (s3_client_send(client_of(store), &request, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    /* The version stays on purpose: it is the backup that an older index is restored with. */
    if (request.marked && !atomic_exchange(&((struct bucket *)store)->versioned, true))
        log_message(LOG_WARN,
                    "%s has versioning, so collected blobs take space until a lifecycle rule "
                    "expires noncurrent versions",
                    s3_client_config(client_of(store))->location);
    return 0;
}

static bool keeps_removed(struct object_store *store)
{
    return ((struct bucket *)store)->versioned;
}

static int list_objects(struct object_store *store, object_fn *each, void *context,
                        struct error *err)
{
    return s3_list(client_of(store), each, context, err);
}

/* Several stores may share a prefix, so each has a witness of its own. */
static int send_for_witness(struct object_store *store, const struct witness *witness,
                            struct s3_request request, struct error *err)
{
    char key[OBJECT_KEY_SIZE];

    snprintf(key, sizeof key, "witness-of-%s", witness->store_id);
    request.key = key;
    return s3_client_send(client_of(store), &request, err);
}

static int read_witness(struct object_store *store, struct witness *witness, struct error *err)
{
    struct buffer text = {0};
    int rc = send_for_witness(store, witness, (struct s3_request){"GET", .text = &text}, err);

    if (rc == 0)
        snprintf(witness->text, sizeof witness->text, "%s", buffer_text(&text));
    buffer_release(&text);
    return rc;
}

static int write_witness(struct object_store *store, const struct witness *witness,
                         struct error *err)
{
    struct bytes body = {(const uint8_t *)witness->text, strlen(witness->text)};
    struct digest digest = digest_of(body.data, body.size);

    return send_for_witness(store, witness,
                            (struct s3_request){"PUT", .body = body, .digest = &digest}, err);
}

static const struct object_ops OPS = {
    .free = free_bucket,
    .ready = ready,
    .free_bytes = free_bytes,
    .put = put,
    .map = map_object,
    .unmap = unmap_object,
    .unchanged = unchanged,
    .confirm = confirm,
    .remove = remove_object,
    .keeps_removed = keeps_removed,
    .list = list_objects,
    .read_witness = read_witness,
    .write_witness = write_witness,
};

int s3_objects_open(const char *url, struct data_dir *folder, uint64_t cache_bytes,
                    struct object_store **out, struct error *err)
{
    struct bucket *bucket = mem_alloc(1, sizeof *bucket, err);
    uint64_t mapped;

    if (!bucket)
        return -1;
    if (s3_client_new(url, &bucket->client, err) < 0 ||
        local_cache_open(folder, cache_bytes, fetch, bucket->client, &bucket->cache, err) < 0) {
        free_bucket(&bucket->base);
        return -1;
    }
    /* Idle maps pin their copies, so they must leave the cache some that it can evict. */
    mapped = local_cache_limit(bucket->cache) / BLOB_SIZE * 3 / 4;
    bucket->base = (struct object_store){&OPS, TRANSFERS,
                                         min_u64(max_u64(mapped, FEWEST_MAPPED), MOST_MAPPED)};
    *out = &bucket->base;
    return 0;
}
