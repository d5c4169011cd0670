#include "tests/unit/storage/remote.h"

#include <libpq-fe.h>
#include <stdio.h>

#include "base/digest.h"
#include "tests/unit/check.h"

void remote_choose(struct storage_options *options)
{
    static char blobs_url[512], index_url[512];
    const char *blobs = getenv("CKPTD_TEST_BLOBS"), *index = getenv("CKPTD_TEST_INDEX");
    char name[17], sql[64];
    uint8_t random[8];
    struct error err;

    if (!blobs || !index)
        return;
    assert_ok(random_fill(random, sizeof random, &err));
    hex_encode(random, sizeof random, name);
    snprintf(sql, sizeof sql, "CREATE SCHEMA s%s", name);

    PGconn *connection = PQconnectdb(index);
    PGresult *result = PQexec(connection, sql);

    assert_int_equal(PQresultStatus(result), PGRES_COMMAND_OK);
    PQclear(result);
    PQfinish(connection);
    snprintf(blobs_url, sizeof blobs_url, "%s/%s", blobs, name);
    snprintf(index_url, sizeof index_url, "%s&options=-csearch_path%%3Ds%s", index, name);
    options->blobs_url = blobs_url;
    options->index_url = index_url;
}
