#include "storage/postgres/connection.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/endian.h"
#include "base/mem.h"
#include "base/text.h"

enum { MOST_PARAMETERS = 24, BINARY = 1, NAME_ROOM = 24 };
enum { OID_UNKNOWN = 0, OID_BYTEA = 17, OID_INT8 = 20, OID_TEXT = 25 };

/* Sequential scans are off because every statement has an index, and a plan that was made while a
 * table was empty would otherwise go on scanning it. Whatever the server's default is or becomes, a
 * commit waits for the disk and for the synchronous standbys. The keepalives end the session of a
 * replica whose machine has vanished, and with it its locks. */
static const char SESSION[] =
    "SET enable_seqscan = off; SET jit = off; SET client_min_messages = warning;"
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"
    "SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')"
    " WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

struct parameters {
    int count;
    Oid types[MOST_PARAMETERS];
    const char *values[MOST_PARAMETERS];
    int sizes[MOST_PARAMETERS], formats[MOST_PARAMETERS];
    uint64_t numbers[MOST_PARAMETERS];
};

static int first_line(const char *text)
{
    return (int)strcspn(text, "\n");
}

static int lose(struct pg_connection *connection, const char *cause, struct error *err)
{
    connection->base.broken = true;
    return error_set_code(err, CODE_INDEX_UNAVAILABLE, "PostgreSQL is not available: %.*s",
                          first_line(cause), cause);
}

static int refuse(struct pg_connection *connection, const PGresult *result, struct error *err)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *text = PQresultErrorMessage(result);

    /* Connection faults, a shutdown, a session timeout, and a primary that became a standby. */
    if (!state || text_starts_with(state, "08") || text_starts_with(state, "57P") ||
        !strcmp(state, "25P03") || !strcmp(state, "25006"))
        return lose(connection, text, err);
    if (!strcmp(state, "53100"))
        return error_set(err, ERROR_NO_SPACE, "PostgreSQL's disk is full: %.*s", first_line(text),
                         text);
    if (!strcmp(state, "22021"))
        return error_set(err, ERROR_BAD_REQUEST, "a name or parameter is not UTF-8");

    bool busy = text_starts_with(state, "40") || text_starts_with(state, "53") ||
                text_starts_with(state, "55") || text_starts_with(state, "57");

    return error_set(err, busy ? ERROR_UNAVAILABLE : ERROR_IO, "PostgreSQL: %.*s", first_line(text),
                     text);
}

static int await_result(struct pg_connection *connection, struct error *err)
{
    while (PQisBusy(connection->handle)) {
        struct pollfd socket = {.fd = PQsocket(connection->handle), .events = POLLIN};
        int ready = poll(&socket, 1, connection->silence_ms);

        if (ready == 0 || (ready < 0 && errno != EINTR))
            return lose(connection, "it went silent", err);
        if (!PQconsumeInput(connection->handle))
            return lose(connection, PQerrorMessage(connection->handle), err);
    }
    return 0;
}

/* Reads every result of what was sent, also after a failure, so that the next statement can go. */
static int collect(struct pg_connection *connection, bool sent, db_row_fn *each, void *context,
                   int64_t *changed, struct error *err)
{
    int rc = 0;

    if (connection->base.broken)
        return lose(connection, "the connection was lost", err);
    if (!sent)
        return lose(connection, PQerrorMessage(connection->handle), err);
    while (!connection->base.broken && await_result(connection, err) == 0) {
        PGresult *result = PQgetResult(connection->handle);
        ExecStatusType status = PQresultStatus(result);

        if (!result)
            return rc;
        if (rc == 0 && each && status == PGRES_SINGLE_TUPLE)
            rc = each(&(struct db_row){connection->base.ops, result}, context, err);
        else if (rc == 0 && status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK)
            rc = refuse(connection, result, err);
        else if (rc == 0 && changed)
            *changed = strtoll(PQcmdTuples(result), NULL, 10);
        PQclear(result);
    }
    return -1;
}

int pg_script_count(struct db *db, const char *sql, int64_t *changed, struct error *err)
{
    struct pg_connection *connection = (struct pg_connection *)db;

    return collect(connection, PQsendQuery(connection->handle, sql), NULL, NULL, changed, err);
}

int pg_script(struct db *db, const char *sql, struct error *err)
{
    return pg_script_count(db, sql, NULL, err);
}

static int bind(const struct db_value *args, struct parameters *out, struct error *err)
{
    static const Oid TYPES[] = {[DB_TYPE_NULL] = OID_UNKNOWN,
                                [DB_TYPE_INT] = OID_INT8,
                                [DB_TYPE_TEXT] = OID_TEXT,
                                [DB_TYPE_BLOB] = OID_BYTEA};

    for (out->count = 0; args && args->type != DB_TYPE_END; args++) {
        int at = out->count++;
        size_t size = args->type == DB_TYPE_TEXT && args->data ? strlen(args->data) : args->size;

        assert(at < MOST_PARAMETERS);
        if (size > INT_MAX / 2)
            return error_set(err, ERROR_TOO_LARGE, "PostgreSQL holds no value of %zu bytes", size);
        out->types[at] = TYPES[args->type];
        out->formats[at] = BINARY;
        out->numbers[at] = __builtin_bswap64((uint64_t)args->number);
        out->values[at] = args->type == DB_TYPE_INT ? (const char *)&out->numbers[at] : args->data;
        out->sizes[at] = args->type == DB_TYPE_INT ? (int)sizeof(uint64_t) : (int)size;
    }
    return 0;
}

static int prepare(struct pg_connection *connection, const char *sql,
                   const struct parameters *parameters, char name[NAME_ROOM], struct error *err)
{
    size_t at = 0;

    while (at < connection->prepared_count && connection->prepared[at] != sql)
        at++;
    snprintf(name, NAME_ROOM, "s%zu", at);
    if (at < connection->prepared_count)
        return 0;
    if (mem_reserve(&connection->prepared, &connection->prepared_capacity, at + 1,
                    sizeof *connection->prepared, err) < 0 ||
        collect(connection,
                PQsendPrepare(connection->handle, name, sql, parameters->count, parameters->types),
                NULL, NULL, NULL, err) < 0)
        return -1;
    connection->prepared[connection->prepared_count++] = sql;
    return 0;
}

int pg_statement(struct db *db, const char *sql, const struct db_value *args, db_row_fn *each,
                 void *context, int64_t *changed, struct error *err)
{
    struct pg_connection *connection = (struct pg_connection *)db;
    struct parameters parameters;
    char name[NAME_ROOM];
    bool sent;

    if (bind(args, &parameters, err) < 0 || prepare(connection, sql, &parameters, name, err) < 0)
        return -1;
    sent = PQsendQueryPrepared(connection->handle, name, parameters.count, parameters.values,
                               parameters.sizes, parameters.formats, BINARY) &&
           (!each || PQsetSingleRowMode(connection->handle));
    return collect(connection, sent, each, context, changed, err);
}

static void note_warning(void *connection, const PGresult *notice)
{
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);

    if (severity && !strcmp(severity, "WARNING"))
        ((struct pg_connection *)connection)->warned = true;
}

static bool dial(struct pg_connection *connection, const char *url, const char *kind_of_host)
{
    /* The URL comes after these defaults, so it overrides them. */
    const char *const keys[] = {"connect_timeout",  "keepalives_idle",  "keepalives_interval",
                                "tcp_user_timeout", "application_name", "target_session_attrs",
                                "dbname",           "client_encoding",  NULL};
    const char *const values[] = {"3",          "10", "5",    "20000", "ckptd",
                                  kind_of_host, url,  "UTF8", NULL};

    PQfinish(connection->handle);
    connection->handle = PQconnectdbParams(keys, values, 1);
    return PQstatus(connection->handle) == CONNECTION_OK;
}

int pg_connection_open(struct pg_connection *connection, const char *url, bool must_write,
                       struct error *err)
{
    connection->base.broken = false;
    connection->silence_ms = PG_SILENCE_MS;
    if (!dial(connection, url, "read-write") && (must_write || !dial(connection, url, "primary")))
        return lose(connection, PQerrorMessage(connection->handle), err);
    PQsetNoticeReceiver(connection->handle, note_warning, connection);
    return pg_script(&connection->base, SESSION, err);
}

void pg_connection_close(struct pg_connection *connection)
{
    PQfinish(connection->handle);
    free(connection->prepared);
    *connection = (struct pg_connection){.base = {.ops = connection->base.ops, .broken = true}};
}

bool pg_row_is_null(const struct db_row *row, int column)
{
    return PQgetisnull(row->handle, 0, column);
}

/* A literal or a comparison may be narrower than the 64 bits of every column. */
int64_t pg_row_int(const struct db_row *row, int column)
{
    struct bytes value = pg_row_blob(row, column);

    if (value.size == sizeof(int64_t))
        return (int64_t)__builtin_bswap64(endian_load_u64le(value.data));
    if (value.size == sizeof(int32_t))
        return (int32_t)__builtin_bswap32(endian_load_u32le(value.data));
    assert(value.size <= 1);
    return value.size ? value.data[0] : 0;
}

const char *pg_row_text(const struct db_row *row, int column)
{
    return PQgetvalue(row->handle, 0, column);
}

struct bytes pg_row_blob(const struct db_row *row, int column)
{
    return (struct bytes){(const uint8_t *)PQgetvalue(row->handle, 0, column),
                          (size_t)PQgetlength(row->handle, 0, column)};
}
