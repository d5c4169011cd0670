/* What commit recorded about a version. proto/version_record.proto is the stored form. */
#ifndef CHECKPOINT_CATALOG_VERSION_RECORD_H
#define CHECKPOINT_CATALOG_VERSION_RECORD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

/* What a file is to its version. The values are stored. */
enum file_use {
    USE_WEIGHTS,        /* Weights that were read, whether or not a model has the file. */
    USE_INDEX,          /* Says which file holds which tensor. */
    USE_LAYOUT,         /* A MindSpore strategy or group file, or MindFormers' metadata.json. */
    USE_RANK_STATE,     /* One rank's file with no weights, such as a data loader's state. */
    USE_UNREAD_WEIGHTS, /* The weights in a format that is not read, such as pytorch_model.bin. */
    USE_TRAINING_STATE, /* Such as Trainer's optimizer.pt. */
    USE_HIDDEN,         /* Its name, or a folder's, begins with a dot. */
    /* The rest are side files: they go with the weights into a folder that ckptd builds. */
    USE_CONFIG,         /* config.json */
    USE_ADAPTER_CONFIG, /* adapter_config.json */
    USE_TOKENIZER,
    USE_INHERITED, /* It also serves the models in folders below, as a licence does. */
    USE_OTHER,
};

/* Whether a model has views. The values are stored. */
enum model_readiness {
    MODEL_READY,
    MODEL_UNDECIDED,  /* Its tensors may be whole or slices: a reader must say from=. */
    MODEL_UNVERIFIED, /* A file came without its key. */
};

/* A file that holds weights of a model. */
struct model_source {
    const char *path;
    int64_t rank;
    uint32_t *skipped; /* Places of the pieces that are no part of the model, ascending. */
    size_t skipped_count;
};

/* Where a model lies, and the names that its loaders look for. */
struct model_folder {
    const char *path;    /* "" for the top, or such as "unet/". */
    const char *stem;    /* "model", "adapter_model", "consolidated", "diffusion_pytorch_model". */
    const char *variant; /* "" or such as "fp16". */
    const char *config;  /* The path of its config.json. NULL if it has none, as an adapter. */
    const char *rival_config; /* Another that is as likely to be meant, and differs; else NULL. */
};

struct model_record {
    const char *name;
    struct model_folder folder;
    enum model_readiness readiness;
    const struct model_source *sources; /* By rank, then path; those with no rank come last. */
    size_t source_count;
    bool ranked; /* Its files have ranks. If not, each source counts as rank 0. */
    /* The model in the folder above needs it, as a sentence transformer needs its Dense layer. */
    bool module;
    struct bytes layout;
    struct bytes described; /* If its data is not NULL: a description, in place of the layout. */
    uint32_t job_ranks;
    bool allow_missing_tensors, allow_equal_slices;
    bool examined; /* Its pieces need not be read again when the model is built. */
    uint64_t fingerprint, tensor_count;
};

/* Everything is borrowed. */
struct version_record {
    struct model_record *models;
    size_t model_count;
    bool has_main;                /* The first model is the one that a view means by default. */
    struct bytes manifest_fields; /* As JSON: "metadata", "values", "warnings" and "source". */

    /* Format 1 recorded one model at most, and neither the next fields nor a model's `folder`,
     * `ranked` and `tensor_count`. If this is false, they are unset. */
    bool surveyed;
    struct model_folder folder; /* The main model's, or else that of the version's only config. */
    struct bytes uses;          /* An enum file_use for each file, by path. */
    /* A Hugging Face loader that is given the uploaded folder gets the main model's values. */
    bool loads_as_uploaded;
};

/* Appends the stored form. */
int version_record_encode(const struct version_record *record, struct buffer *out,
                          struct error *err);
/* *out lives in the arena. A record that fails its checksum is ERROR_DAMAGED. */
int version_record_decode(struct bytes encoded, struct arena *arena, struct version_record *out,
                          struct error *err);

#endif
