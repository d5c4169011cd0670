/* The rules for names and paths. Each check fails with ERROR_BAD_REQUEST and says the rule. */
#ifndef CHECKPOINT_NAMES_H
#define CHECKPOINT_NAMES_H

#include <stdbool.h>

#include "base/error.h"
#include "base/limits.h"

/* Checks a run's name and writes its stored spelling, in which `~` is a slash.
 * Every other function of checkpoint/ takes that spelling. */
int names_parse_run(const char *text, char run[LIMIT_NAME + 1], struct error *err);
/* Splits and checks "RUN/VERSION", where the run may hold a slash and the version is a
 * reference. */
int names_parse_run_version(const char *text, char run[LIMIT_NAME + 1],
                            char reference[LIMIT_NAME + 1], struct error *err);

/* A name that is being given to something: `what` is "version", "tag", "layout" and so on.
 * Reserved names are refused. */
int names_check(const char *what, const char *name, struct error *err);
/* The same, but a reserved name passes: for reading what may be built in. */
int names_check_characters(const char *what, const char *name, struct error *err);
/* What may stand for a version when reading: a name, an id, a tag or "latest". */
int names_check_reference(const char *reference, struct error *err);
/* A launch's id: the usual characters, with no name reserved, since a commit hash is a fair one. */
int names_check_attempt(const char *attempt, struct error *err);
bool names_is_id(const char *text);

/* Checks a file's path and writes it without `./` and doubled slashes. It must be relative UTF-8
 * with no `..` and no control character; past LIMIT_PATH it is ERROR_TOO_LARGE. */
int names_parse_path(const char *text, char path[LIMIT_PATH + 1], struct error *err);
/* Whether a path lies in a folder named .git, at any depth. Such a folder holds a clone's
 * credentials and history, so its files are not stored, and those of older versions not served. */
bool names_is_in_git(const char *path);

#endif
