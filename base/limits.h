/* The limits that the manual states. Input past one is refused with ERROR_TOO_LARGE. */
#ifndef BASE_LIMITS_H
#define BASE_LIMITS_H

enum {
    LIMIT_NAME = 128,                     /* Characters in a run, version, tag or layout name. */
    LIMIT_PATH = 1024,                    /* Bytes in a file's path. */
    LIMIT_TENSOR_NAME = 4096,             /* Bytes. */
    LIMIT_DIMS = 32,                      /* Dimensions of a tensor. */
    LIMIT_TENSORS = 2000000,              /* In one file, and in one version. */
    LIMIT_SLICES = 1000000,               /* In one request. */
    LIMIT_FILES = 200000,                 /* In one version. */
    LIMIT_MODELS = 4096,                  /* In one version. */
    LIMIT_SCORES = 256,                   /* Of one version. */
    LIMIT_RANKS = 131072,                 /* In a layout or a job. */
    LIMIT_SAFETENSORS_HEADER = 100000000, /* Bytes; the format's own limit. */
    LIMIT_DOCUMENT = 64 << 20, /* Bytes of a layout, strategy, name map, index or list of slices. */
    LIMIT_SMALL_BODY = 1 << 20,     /* Bytes of a commit, tag, scores or retention body. */
    LIMIT_WAIT_SECONDS = 300,       /* Of wait=. */
    LIMIT_JSON_DEPTH = 64,          /* Nested arrays and objects. */
    LIMIT_GLOB = 1024,              /* Bytes in a pattern. */
    LIMIT_GLOB_STARS = 16,          /* Wildcards in a pattern. */
    LIMIT_PICKLE = 512 << 20,       /* Bytes of a pickle, without the storages that it names. */
    LIMIT_PICKLE_VALUES = 50000000, /* In one pickle. */
    LIMIT_PICKLE_DEPTH = 200,       /* Nested containers and objects. */
    LIMIT_PICKLE_REPEATS = 64, /* How many times its size a pickle may grow by repeating values. */
    /* The pickle of a torch.save file is read during its upload, within the default budget. */
    LIMIT_TORCH_PICKLE = 128 << 20,
    LIMIT_TORCH_OPCODES = 8000000,
    /* A torch.save file's tensors may take this many times its storages' bytes, and this more. */
    LIMIT_TORCH_GROWTH = 256,
    LIMIT_TORCH_FREE_BYTES = 1 << 30,
};

#endif
