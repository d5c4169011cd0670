/* The flags of every command. Each is also a variable: --max-bytes is CKPTD_MAX_BYTES. A flag wins
 * over its variable, and an empty variable counts as unset. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "checkpoint/store_open.h"

enum { OPERANDS_MAX = 2 };

/* Groups of flags; a command takes one or more. */
enum flag_group { FLAGS_STORE = 1 << 0, FLAGS_SERVE = 1 << 1, FLAGS_FSCK = 1 << 2 };

/* Strings are borrowed from the arguments and the environment, and are NULL if absent. */
struct settings {
    struct store_options store;
    const char *listen, *tokens, *allowed_hosts, *tls_cert, *tls_key;
    bool allow_anonymous;
    bool json_logs;
    unsigned drain_seconds, idle_seconds;
    unsigned max_downloads, max_uploads, max_connections;
    const char *operands[OPERANDS_MAX];
    size_t operand_count;
};

/* `arguments` follow the command's name and end with NULL. Fails with ERROR_BAD_REQUEST. */
int settings_parse(unsigned groups, char *const *arguments, struct settings *out,
                   struct error *err);
void settings_print_help(unsigned groups, FILE *out);

#endif
