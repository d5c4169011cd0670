/* MindSpore's conventions: unfinished saves, parameter servers, unified folders and strategies. */
#ifndef CHECKPOINT_SURVEY_MINDSPORE_H
#define CHECKPOINT_SURVEY_MINDSPORE_H

#include "checkpoint/catalog/warnings.h"
#include "checkpoint/survey/candidate.h"
#include "layouts/mindspore/strategy.h"

#define MINDSPORE_INDEX "param_name_map.json"
/* It lies beside that index, which does not list it, and holds what was not merged. */
#define MINDSPORE_UNLISTED "hyper_param.safetensors"

/* In a folder named *_tmp, which MindSpore renames once every rank has saved. */
bool mindspore_is_unfinished(const char *path);
/* Named partN.safetensors, as unified_safetensors names its output. */
bool mindspore_is_unified_part(const char *path);
/* Named MINDSPORE_UNLISTED. */
bool mindspore_is_unlisted(const char *path);
/* Named PServer_N_*, as a parameter server names its own file. */
bool mindspore_is_parameter_servers(const char *path);

/* Removes the files of unfinished saves and of parameter servers from the list, with a warning,
 * unless files= picked nothing else. Only unfinished files, with no files=, are refused. */
int mindspore_set_aside(const struct survey_input *in, struct candidate_file *files, size_t *count,
                        struct warnings *warnings, struct error *err);

/* Refuses, as missing_files, a unified part with no index, since the names give no total. */
int mindspore_check_part(const struct survey_input *in, const char *path, struct error *err);

struct strategy_list {
    struct strategy_file *files; /* Ordered by path. Equal files share their bytes. */
    size_t count;
};

/* The strategy files of the version, in the arena. A JSON file is told by its content. Unless
 * `every_json`, it is read only if its path has the word "strategy". */
int mindspore_list_strategies(const struct survey_input *in, bool every_json, struct arena *arena,
                              struct strategy_list *out, struct error *err);

#endif
