/* The states of the rows of `versions` and `files`, for C and for SQL. docs/storage.md draws them.
 * The numbers are stored, and the schema's partial indexes spell them out, so they never change. */
#ifndef STORAGE_INDEX_STATES_H
#define STORAGE_INDEX_STATES_H

#define STORED_VERSION_STAGED 0 /* One request is filling it, and no other sees it. */
#define STORED_VERSION_OPEN 1
#define STORED_VERSION_COMMITTED 2
#define STORED_VERSION_DELETED 3

#define STORED_FILE_ARRIVING 0
#define STORED_FILE_INTERRUPTED 1 /* Its durable start waits for a request that resumes it. */
#define STORED_FILE_WHOLE 2
#define STORED_FILE_DROPPED 3

enum version_state {
    VERSION_STAGED = STORED_VERSION_STAGED,
    VERSION_OPEN = STORED_VERSION_OPEN,
    VERSION_COMMITTED = STORED_VERSION_COMMITTED,
    VERSION_DELETED = STORED_VERSION_DELETED,
};

enum file_state {
    FILE_ARRIVING = STORED_FILE_ARRIVING,
    FILE_INTERRUPTED = STORED_FILE_INTERRUPTED,
    FILE_WHOLE = STORED_FILE_WHOLE,
    FILE_DROPPED = STORED_FILE_DROPPED,
};

/* Statements have states written out, not bound, so that the planner can use partial indexes. */
#define SQL_QUOTED(text) #text
#define SQL_NUMBER(macro) SQL_QUOTED(macro)

#define SQL_STAGED SQL_NUMBER(STORED_VERSION_STAGED)
#define SQL_OPEN SQL_NUMBER(STORED_VERSION_OPEN)
#define SQL_COMMITTED SQL_NUMBER(STORED_VERSION_COMMITTED)
#define SQL_DELETED SQL_NUMBER(STORED_VERSION_DELETED)

#define SQL_ARRIVING SQL_NUMBER(STORED_FILE_ARRIVING)
#define SQL_INTERRUPTED SQL_NUMBER(STORED_FILE_INTERRUPTED)
#define SQL_WHOLE SQL_NUMBER(STORED_FILE_WHOLE)
#define SQL_DROPPED SQL_NUMBER(STORED_FILE_DROPPED)

#endif
