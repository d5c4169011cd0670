/* The names that Transformers, diffusers, sentence-transformers and Mistral's loaders look for. */
#ifndef CHECKPOINT_SURVEY_HUGGING_FACE_H
#define CHECKPOINT_SURVEY_HUGGING_FACE_H

#include "checkpoint/catalog/version_record.h"
#include "checkpoint/survey/candidate.h"

#define HF_CONFIG "config.json"
#define HF_PIPELINE "model_index.json"
#define HF_DEFAULT_STEM "model"

enum { HF_VARIANT_SIZE = 32 };

/* "adapter_model.safetensors", "model.fp16-00001-of-00002.safetensors",
 * "model.safetensors.index.fp16.json" and the like. */
struct hf_name {
    const char *stem;              /* A literal. */
    char variant[HF_VARIANT_SIZE]; /* Empty if there is none. */
    bool sharded;                  /* It is one of several shards, or their index. */
};

/* Both take a base name, and are false unless loaders know it. */
bool hf_read_weights_name(const char *name, struct hf_name *out);
bool hf_read_index_name(const char *name, struct hf_name *out);
/* The same for "pytorch_model.bin", its shards and its index, whose stem is "model". */
bool hf_read_pickle_name(const char *name, struct hf_name *out);
/* As hf_read_weights_name, but the variant may be any word that names no process. Only its tensors
 * show whether "model.v2.safetensors" is a variant of the model or adds to it. */
bool hf_read_any_variant(const char *name, struct hf_name *out);

/* Whether a file whose name no loader knows is a whole model: one of Accelerate's, or one that lies
 * with a pipeline and is not the weights of a component. `beside_named` says that its folder has a
 * model under a name that loaders know. */
bool hf_stands_alone(const struct survey_input *in, const char *path, bool beside_named);
/* Whether the base name of a weights file says that it holds an optimizer's state or the like. */
bool hf_names_training_state(const char *name);

/* Of several models in a folder, the one with the least number is the folder's main one. */
unsigned hf_precedence(const char *stem, const char *variant);

/* "model-00002-of-00003.safetensors": where the first number stands, and both values. */
struct shard_number {
    int start, width;
    uint64_t number, total;
};

bool hf_read_shard_number(const char *path, struct shard_number *out);
/* Refuses, as missing_files, a numbered shard that lacks a neighbour. */
int hf_check_shard(const struct survey_input *in, const char *path, struct error *err);

/* The use of a file that holds no weights that were read, by its base name. */
enum file_use hf_file_use(const char *name);
/* Whether the folder has a pickle that its loader looks for, such as pytorch_model.bin. */
bool hf_has_pickled_model(const struct survey_input *in, const char *folder, size_t size);

/* Whether a loader that is given the uploaded folder gets the values of `main`, whose files are
 * those of `model`. `by_choice` says that files= may have passed over the folder's own model. */
bool hf_loads_as_uploaded(const struct survey_input *in, const struct candidate *main,
                          const struct model_record *model, bool by_choice);

#endif
