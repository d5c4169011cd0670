#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/log.h"
#include "server/commands.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

static const struct command {
    const char *name, *operands;
    size_t operand_count;
    unsigned flag_groups;
    int (*run)(const struct settings *settings, struct error *err);
    const char *help;
} COMMANDS[] = {
    {"serve", "", 0, FLAGS_STORE | FLAGS_SERVE, command_serve, "Serve a store over HTTP."},
    {"fsck", "", 0, FLAGS_STORE | FLAGS_FSCK, command_fsck,
     "Verify a stopped store; name what is damaged and exit with 1."},
    {"export", " RUN/VERSION OUT_DIR", 2, FLAGS_STORE, command_export,
     "Write a version's original files, with no server."},
    {"copy", "", 0, FLAGS_STORE, command_copy,
     "Copy a stopped store from --data to --blobs and --index, and verify it."},
};

static void print_overview(FILE *out)
{
    fputs("ckptd keeps model checkpoints and hands each reader the part that it needs.\n\n", out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "%s ckptd %s [FLAGS]%s\n", i ? "      " : "Usage:", COMMANDS[i].name,
                COMMANDS[i].operands);
    fputs("       ckptd [COMMAND] --help\n       ckptd --version\n\nCommands:\n", out);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(out, "  %-8s %s\n", COMMANDS[i].name, COMMANDS[i].help);
    fputs("\nFlags of serve:\n", out);
    settings_print_help(FLAGS_STORE | FLAGS_SERVE, out);
}

static bool is_help(const char *word)
{
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static int run_command(const struct command *command, char *const *arguments)
{
    struct settings settings;
    struct error err = {0};

    for (char *const *word = arguments; *word; word++) {
        if (is_help(*word)) {
            printf("Usage: ckptd %s [FLAGS]%s\n%s\n\n", command->name, command->operands,
                   command->help);
            settings_print_help(command->flag_groups, stdout);
            return 0;
        }
    }
    if (settings_parse(command->flag_groups, arguments, &settings, &err) < 0) {
        fprintf(stderr, "ckptd: %s\nSee ckptd %s --help.\n", err.message, command->name);
        return EXIT_USAGE;
    }
    if (settings.operand_count != command->operand_count) {
        fprintf(stderr, "Usage: ckptd %s [FLAGS]%s\n", command->name, command->operands);
        return EXIT_USAGE;
    }
    if (command->run(&settings, &err) == 0)
        return 0;
    fflush(stdout);
    if (settings.json_logs)
        log_message(LOG_ERROR, "%s", err.message);
    else
        fprintf(stderr, "ckptd: %s\n", err.message);
    return EXIT_FAILED;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (is_help(argv[1]) || !strcmp(argv[1], "help")) {
        print_overview(stdout);
        return 0;
    }
    if (!strcmp(argv[1], "--version")) {
        puts("ckptd " CKPTD_VERSION);
        return 0;
    }
    /* A file that outgrows its limit is then an error like a full disk, not the end. */
    signal(SIGXFSZ, SIG_IGN);
    /* Whatever any command writes is private to its user, the files that SQLite makes included. */
    umask(S_IRWXG | S_IRWXO);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (!strcmp(argv[1], COMMANDS[i].name))
            return run_command(&COMMANDS[i], argv + 2);
    fprintf(stderr, "ckptd: unknown command '%s'\nSee ckptd --help.\n", argv[1]);
    return EXIT_USAGE;
}
