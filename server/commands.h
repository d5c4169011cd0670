/* What the program can be told to do. Each command fails with a message for the user. */
#ifndef SERVER_COMMANDS_H
#define SERVER_COMMANDS_H

#include "server/settings.h"

/* Serves until SIGTERM or SIGINT. It must be called before any thread exists. */
int command_serve(const struct settings *settings, struct error *err);
/* ERROR_DAMAGED if anything was found. */
int command_fsck(const struct settings *settings, struct error *err);
int command_export(const struct settings *settings, struct error *err);
/* Copies the store in --data to --blobs and --index, then verifies the copy. */
int command_copy(const struct settings *settings, struct error *err);

#endif
