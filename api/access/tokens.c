#include "api/access/tokens.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/access/small_file.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/glob.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/table.h"
#include "base/text.h"

enum {
    /* Two writes can leave a file with one size and time, so it is also read again this often. */
    REREAD_MS = 1000,
    /* An editor that saves the file may leave it absent or empty for a moment. */
    SAVE_MS = 1000,
    SAVE_POLL_MS = 10,
};

static const char *const SCOPE_NAMES[] = {
    [SCOPE_NONE] = "none",   [SCOPE_READ] = "read",      [SCOPE_WRITE] = "write",
    [SCOPE_ADMIN] = "admin", [SCOPE_OPERATOR] = "admin",
};

struct token_entry {
    struct digest digest;
    struct grant grant;
};

struct token_list {
    struct arena arena;
    struct token_entry *entries;
    size_t count, capacity;
    size_t fault_count;
    struct error first_fault;
};

struct tokens {
    char *path;
    bool reloads; /* False for a pipe, which can be read only once. */
    pthread_mutex_t lock;
    struct token_list list;
    struct stat seen;
    int64_t read_at_us;
    struct digest content; /* Of the text that `list` was made from. */
    bool failing;          /* The file is unusable, and the log has said so. */
};

static int parse_glob(char *glob, struct arena *arena, struct grant *grant, struct error *err)
{
    static const char ALLOWED[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/~*";

    if (glob[strspn(glob, ALLOWED)] || glob_check(glob, err) < 0)
        return error_set(err, ERROR_BAD_FORMAT,
                         "a run glob has only letters, digits, ._-/~ and up to %d of *",
                         LIMIT_GLOB_STARS);
    for (char *tilde = glob; (tilde = strchr(tilde, '~'));)
        *tilde = '/';
    grant->run_glob = arena_strdup(arena, glob, err);
    return grant->run_glob ? 0 : -1;
}

static int parse_line(char *line, unsigned number, struct token_list *list, struct error *err)
{
    static const char SPACE[] = " \t\r";
    struct token_entry entry = {.grant.line = number};
    char *words[4], *rest = NULL;
    size_t count = 0;

    for (char *word = strtok_r(line, SPACE, &rest); word && *word != '#' && count < 4;
         word = strtok_r(NULL, SPACE, &rest)) {
        if (strstr(word, "\u00a0"))
            return error_set(err, ERROR_BAD_FORMAT,
                             "it has a no-break space (U+00A0); type a plain space instead");
        words[count++] = word;
    }
    if (count == 0)
        return 0;
    if (count != 2 && count != 3)
        return error_set(err, ERROR_BAD_FORMAT, "expected TOKEN SCOPE [RUN-GLOB]");
    for (enum token_scope scope = SCOPE_READ; scope <= SCOPE_ADMIN; scope++)
        if (!strcasecmp(words[1], SCOPE_NAMES[scope]))
            entry.grant.scope = scope;
    if (entry.grant.scope == SCOPE_NONE)
        return error_set(err, ERROR_BAD_FORMAT, "the second word must be read, write or admin");
    if (count == 3 && parse_glob(words[2], &list->arena, &entry.grant, err) < 0)
        return -1;
    if (count == 2 && entry.grant.scope == SCOPE_ADMIN)
        entry.grant.scope = SCOPE_OPERATOR;
    entry.digest = digest_of(words[0], strlen(words[0]));
    if (arena_reserve(&list->arena, &list->entries, &list->capacity, list->count + 1, sizeof entry,
                      err) < 0)
        return -1;
    list->entries[list->count++] = entry;
    return 0;
}

static void note_fault(struct token_list *list, const struct error *fault)
{
    if (list->fault_count++ == 0)
        list->first_fault = *fault;
}

static bool grants_equal(const struct grant *a, const struct grant *b)
{
    return a->scope == b->scope &&
           strcmp(a->run_glob ? a->run_glob : "*", b->run_glob ? b->run_glob : "*") == 0;
}

/* A token whose lines disagree gets no rights, since either line may be the one that is meant. */
static int note_repeats(struct token_list *list, struct error *err)
{
    struct table firsts = {0};
    size_t place = 0;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < list->count; i++) {
        struct token_entry *entry = &list->entries[i];
        struct error fault;

        if (!table_get(&firsts, &entry->digest, DIGEST_SIZE, &place)) {
            rc = table_put(&firsts, &entry->digest, DIGEST_SIZE, i, err);
            continue;
        }
        struct grant *first = &list->entries[place].grant;

        error_record(&fault, CODE_BAD_FORMAT, "line %u repeats the token of line %u",
                     entry->grant.line, first->line);
        note_fault(list, &fault);
        if (!grants_equal(first, &entry->grant))
            first->scope = entry->grant.scope = SCOPE_NONE;
    }
    table_release(&firsts);
    return rc;
}

/* Takes the sound lines and notes the others. It cuts up the content in place. */
static int parse(struct buffer *content, struct token_list *list, struct error *err)
{
    struct bytes text = text_skip_bom((struct bytes){content->data, content->size});
    char *rest = (char *)text.data;

    if (strlen(rest) != text.size)
        return error_set(err, ERROR_BAD_FORMAT, "it is not plain text; save it as UTF-8");
    /* A lone CR ends a line too, or a comment would swallow the tokens after it. */
    for (char *cr = rest; (cr = strchr(cr, '\r')); cr++)
        *cr = cr[1] == '\n' ? ' ' : '\n';
    for (unsigned number = 1; rest; number++) {
        if (parse_line(strsep(&rest, "\n"), number, list, err) == 0)
            continue;
        if (err->kind != ERROR_BAD_FORMAT)
            return -1;
        error_prefix(err, "line %u", number);
        note_fault(list, err);
    }
    return note_repeats(list, err);
}

static void clear_list(struct token_list *list)
{
    arena_release(&list->arena);
    *list = (struct token_list){0};
}

/* Reads the file, and waits for a save that may be under way before it gives up any token. */
static int read_saved(const struct tokens *tokens, struct buffer *content, struct error *err)
{
    int64_t give_up_us = clock_steady_us() + SAVE_MS * INT64_C(1000);

    for (;;) {
        int rc = small_file_read(tokens->path, content, err);

        if (content->size > 0 || tokens->list.count == 0 || clock_steady_us() >= give_up_us)
            return rc;
        usleep(SAVE_POLL_MS * 1000);
    }
}

static int replace_list(struct tokens *tokens, struct buffer *content, struct error *err)
{
    struct digest digest = digest_of(content->data, content->size);
    struct token_list *list = &tokens->list;

    if (digest_equal(&digest, &tokens->content))
        return 0;
    tokens->content = digest;
    clear_list(list);
    if (parse(content, list, err) < 0)
        return error_wrap(err, "%s", tokens->path);
    if (list->fault_count > 0)
        log_message(LOG_WARN, "ignoring %zu faulty line(s) of %s; the first: %s", list->fault_count,
                    tokens->path, list->first_fault.message);
    else
        log_message(LOG_INFO, "read %zu tokens from %s", list->count, tokens->path);
    return 0;
}

static void reload(struct tokens *tokens, bool changed)
{
    struct buffer content = {0};
    struct error err = {0};
    int rc = read_saved(tokens, &content, &err);

    /* A file that shows no change has revoked nothing, even if it cannot be read just now. */
    if (rc < 0 && !changed)
        goto out;
    if (rc == 0)
        rc = replace_list(tokens, &content, &err);
    if (rc < 0) {
        if (!tokens->failing)
            log_message(LOG_WARN, "refusing every token: %s", err.message);
        clear_list(&tokens->list);
        tokens->content = (struct digest){0};
    }
    tokens->failing = rc < 0;
out:
    small_file_release(&content);
}

static void refresh(struct tokens *tokens)
{
    const struct stat *seen = &tokens->seen;
    int64_t now_us = clock_steady_us();
    struct stat now = {0};

    if (!tokens->reloads)
        return;

    bool changed = stat(tokens->path, &now) < 0 || now.st_ino != seen->st_ino ||
                   now.st_size != seen->st_size || now.st_ctim.tv_sec != seen->st_ctim.tv_sec ||
                   now.st_ctim.tv_nsec != seen->st_ctim.tv_nsec;

    if (!changed && now_us - tokens->read_at_us < REREAD_MS * 1000)
        return;
    tokens->seen = now;
    reload(tokens, changed);
    tokens->read_at_us = clock_steady_us();
}

int tokens_open(const char *path, struct tokens **out, struct error *err)
{
    struct tokens *tokens = mem_alloc(1, sizeof *tokens, err);
    struct buffer content = {0};
    int rc = -1;

    if (!tokens)
        return -1;
    *tokens = (struct tokens){.path = mem_strdup(path, err), .lock = PTHREAD_MUTEX_INITIALIZER};
    tokens->reloads = stat(path, &tokens->seen) == 0 && S_ISREG(tokens->seen.st_mode);
    if (!tokens->path || small_file_read(path, &content, err) < 0)
        goto out;
    tokens->content = digest_of(content.data, content.size);
    if (parse(&content, &tokens->list, err) < 0 || tokens->list.fault_count > 0) {
        if (tokens->list.fault_count > 0)
            *err = tokens->list.first_fault;
        error_prefix(err, "%s", path);
        goto out;
    }
    if (tokens->list.count == 0) {
        error_record(err, CODE_BAD_FORMAT,
                     "%s has no token; write one TOKEN SCOPE [RUN-GLOB] per line", path);
        goto out;
    }
    *out = tokens;
    tokens = NULL;
    rc = 0;
out:
    small_file_release(&content);
    tokens_close(tokens);
    return rc;
}

void tokens_close(struct tokens *tokens)
{
    if (!tokens)
        return;
    arena_release(&tokens->list.arena);
    free(tokens->path);
    free(tokens);
}

int tokens_find(struct tokens *tokens, struct bytes token, struct arena *arena, struct grant *out,
                struct error *err)
{
    struct digest digest = digest_of(token.data, token.size);
    struct grant grant = {0};
    int rc = 0;

    pthread_mutex_lock(&tokens->lock);
    refresh(tokens);
    for (size_t i = 0; i < tokens->list.count; i++)
        if (CRYPTO_memcmp(&digest, &tokens->list.entries[i].digest, DIGEST_SIZE) == 0)
            grant = tokens->list.entries[i].grant;
    if (grant.run_glob) {
        grant.run_glob = arena_strdup(arena, grant.run_glob, err);
        rc = grant.run_glob ? 0 : -1;
    }
    pthread_mutex_unlock(&tokens->lock);
    if (grant.scope == SCOPE_NONE)
        return error_set(err, ERROR_UNAUTHORIZED, "this token is not in the server's tokens file");
    if (rc == 0)
        *out = grant;
    return rc;
}

int grant_require_scope(const struct grant *grant, enum token_scope scope, const char *action,
                        struct error *err)
{
    if (grant->scope >= scope)
        return 0;
    return error_set(err, ERROR_FORBIDDEN, "%s needs the %s scope%s, and this token has %s%s",
                     action, SCOPE_NAMES[scope], scope == SCOPE_OPERATOR ? " with no run glob" : "",
                     SCOPE_NAMES[grant->scope], grant->run_glob ? " on some runs" : "");
}

int grant_require_run(const struct grant *grant, const char *run, struct error *err)
{
    if (!grant->run_glob || glob_match(grant->run_glob, run))
        return 0;
    return error_set(err, ERROR_FORBIDDEN, "this token is for the runs '%s', not for '%s'",
                     grant->run_glob, run);
}
