#include "storage/s3/owner_marker.h"

#include <stdio.h>
#include <string.h>

#include "storage/s3/client.h"

static int write_marker(struct s3_client *client, const char *key, const char *database_id,
                        struct buffer *holder, struct error *err)
{
    struct bytes body = {(const uint8_t *)database_id, strlen(database_id)};
    struct digest digest = digest_of(body.data, body.size);
    struct s3_request get = {.method = "GET", .key = key, .text = holder};
    struct s3_request put = {.method = "PUT", .key = key, .body = body, .digest = &digest};

    if (s3_client_send(client, &get, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? s3_client_send(client, &put, err) : -1;
    if (strcmp(buffer_text(holder), database_id) == 0)
        return 0;
    return error_set(err, ERROR_CONFLICT,
                     "this store was copied to that prefix for another database, and the two would "
                     "delete each other's blobs; choose another prefix or, if that database is "
                     "gone for good, delete %s%s",
                     s3_client_config(client)->location, key);
}

int s3_mark_owner(const char *url, const char *store_id, const char *database_id, struct error *err)
{
    struct s3_client *client = NULL;
    struct buffer holder = {0};
    char key[64];
    int rc;

    snprintf(key, sizeof key, "copy-of-%s", store_id);
    if (s3_client_new(url, &client, err) < 0)
        return -1;
    rc = write_marker(client, key, database_id, &holder, err);
    buffer_release(&holder);
    s3_client_free(client);
    return rc;
}
