/* Times a codec on one core: codecs_driver ckptd|portable|bitx SAVE BASE
 *
 * Each line of the input is a tensor of SAVE: "KIND DTYPE OFFSET SIZE BASE_OFFSET". The base of a
 * cast lies in SAVE, and that of a difference in BASE. Tensors are cut into blobs as the store cuts
 * them, and every round trip is checked. The times are the least of a few passes.
 *
 * BitX is written from its paper: XOR with the base, byte planes, and zstd at level 3. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <zstd.h>

#include "base/checked.h"
#include "base/mem.h"
#include "codecs/codec.h"
#include "codecs/workspace.h"

enum { BLOB_SIZE = 4 << 20, PASSES = 3, BITX_LEVEL = 3 };

struct blob {
    enum codec_kind kind;
    enum dtype dtype;
    struct bytes plain, bases[CODEC_MAX_BASES];
};

struct driver {
    bool is_bitx;
    struct codec *codec;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct buffer encoded;
    uint8_t mixed[BLOB_SIZE], planes[BLOB_SIZE], decoded[BLOB_SIZE];
};

struct totals {
    size_t size;
    double encode, decode;
};

static void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "codecs_driver: %s\n", otherwise);
    exit(EXIT_FAILURE);
}

static double cpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static struct bytes map_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    struct stat status;
    void *data;

    require(fd >= 0 && fstat(fd, &status) == 0, "a file cannot be read");
    data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    require(data != MAP_FAILED, "a file cannot be mapped");
    return (struct bytes){data, (size_t)status.st_size};
}

static struct bytes part_of(struct bytes file, size_t offset, size_t size)
{
    require(offset <= file.size && size <= file.size - offset, "a tensor is outside its file");
    return (struct bytes){file.data + offset, size};
}

static size_t read_blobs(struct bytes save, struct bytes base, struct blob **blobs)
{
    size_t count = 0, capacity = 0;
    char line[256];
    struct error err;

    while (fgets(line, sizeof line, stdin)) {
        char *rest;
        enum codec_kind kind = (enum codec_kind)strtoul(line, &rest, 10);
        enum dtype dtype = dtype_from_name(strtok_r(NULL, " ", &rest));
        size_t offset = strtoul(rest, &rest, 10), size = strtoul(rest, &rest, 10);
        size_t base_offset = strtoul(rest, &rest, 10);

        for (size_t at = 0; at < size; at += BLOB_SIZE) {
            size_t own = min_u64(BLOB_SIZE, size - at);
            struct bytes other = kind == CODEC_CAST ? part_of(save, base_offset + 2 * at, 2 * own)
                                                    : part_of(base, base_offset + at, own);

            require(mem_reserve(blobs, &capacity, count + 1, sizeof **blobs, &err) == 0,
                    err.message);
            (*blobs)[count++] =
                (struct blob){kind, dtype, part_of(save, offset + at, own), {other}};
        }
    }
    return count;
}

static void xor_bytes(const uint8_t *restrict a, const uint8_t *restrict b, size_t size,
                      uint8_t *restrict out)
{
    for (size_t i = 0; i < size; i++)
        out[i] = a[i] ^ b[i];
}

/* BitX borrows our kernels for its planes, so that they cost both sides the same. */
static struct block bitx_planes(struct driver *driver, const struct blob *blob, uint8_t **planes)
{
    size_t width = dtype_bits(blob->dtype) / 8, count = blob->plain.size / width;

    for (size_t i = 0; i < width; i++)
        planes[i] = driver->planes + i * count;
    return (struct block){.element = {.width = width}, .count = count};
}

static void bitx_encode(struct driver *driver, const struct blob *blob)
{
    uint8_t *planes[FORMAT_MAX_WIDTH];
    struct block block = bitx_planes(driver, blob, planes);
    struct buffer *out = &driver->encoded;

    xor_bytes(blob->plain.data, blob->bases[0].data, blob->plain.size, driver->mixed);
    driver->codec->streams.kernels->split(&block, driver->mixed, planes);
    out->size = 0;
    for (size_t i = 0; i < block.element.width; i++) {
        size_t size =
            ZSTD_compressCCtx(driver->compressor, out->data + out->size, out->capacity - out->size,
                              planes[i], block.count, BITX_LEVEL);

        require(!ZSTD_isError(size), "zstd failed");
        out->size += size;
    }
}

static void bitx_decode(struct driver *driver, const struct blob *blob, struct bytes encoded)
{
    uint8_t *planes[FORMAT_MAX_WIDTH];
    struct block block = bitx_planes(driver, blob, planes);
    size_t size = ZSTD_decompressDCtx(driver->decompressor, driver->planes, BLOB_SIZE, encoded.data,
                                      encoded.size);

    require(size == blob->plain.size, "zstd failed");
    driver->codec->streams.kernels->join(&block, (const uint8_t *const *)planes, driver->mixed);
    xor_bytes(driver->mixed, blob->bases[0].data, size, driver->decoded);
}

static void encode(struct driver *driver, const struct blob *blob)
{
    struct error err;

    if (driver->is_bitx)
        bitx_encode(driver, blob);
    else
        require(codec_encode(driver->codec, blob->kind, blob->dtype, blob->plain, blob->bases,
                             &driver->encoded, &err) == 0,
                err.message);
}

static void decode(struct driver *driver, const struct blob *blob, struct bytes encoded)
{
    struct error err;

    if (driver->is_bitx)
        bitx_decode(driver, blob, encoded);
    else
        require(codec_decode(driver->codec, encoded, blob->bases, driver->decoded, blob->plain.size,
                             &err) == 0,
                err.message);
}

/* All blobs are encoded before any is decoded, so that no base is still in the core's cache. */
static struct totals run_pass(struct driver *driver, const struct blob *blobs, size_t count)
{
    struct error err;
    struct buffer *objects = mem_alloc(count, sizeof *objects, &err);
    struct totals totals = {0};

    require(objects, err.message);
    for (size_t i = 0; i < count; i++) {
        double start = cpu_seconds();

        encode(driver, &blobs[i]);
        totals.encode += cpu_seconds() - start;
        totals.size += driver->encoded.size;
        require(buffer_append(&objects[i], driver->encoded.data, driver->encoded.size, &err) == 0,
                err.message);
    }
    for (size_t i = 0; i < count; i++) {
        double start = cpu_seconds();

        decode(driver, &blobs[i], (struct bytes){objects[i].data, objects[i].size});
        totals.decode += cpu_seconds() - start;
        require(memcmp(driver->decoded, blobs[i].plain.data, blobs[i].plain.size) == 0,
                "a blob came back changed");
        buffer_release(&objects[i]);
    }
    mem_free(objects);
    return totals;
}

int main(int argc, char **argv)
{
    static struct driver driver;
    struct blob *blobs = NULL;
    struct totals best;
    struct error err;
    size_t count;

    require(argc == 4, "usage: codecs_driver ckptd|portable|bitx SAVE BASE");
    count = read_blobs(map_file(argv[2]), map_file(argv[3]), &blobs);
    require(codec_new(&driver.codec, &err) == 0 &&
                buffer_reserve(&driver.encoded, 2 * (size_t)BLOB_SIZE, &err) == 0,
            err.message);
    if (strcmp(argv[1], "portable") == 0)
        driver.codec->streams.kernels = &kernels_portable;
    driver.is_bitx = strcmp(argv[1], "bitx") == 0;
    driver.compressor = ZSTD_createCCtx();
    driver.decompressor = ZSTD_createDCtx();
    require(driver.compressor && driver.decompressor, "out of memory");

    best = run_pass(&driver, blobs, count);
    for (int pass = 1; pass < PASSES; pass++) {
        struct totals next = run_pass(&driver, blobs, count);

        best.encode = next.encode < best.encode ? next.encode : best.encode;
        best.decode = next.decode < best.decode ? next.decode : best.decode;
    }
    printf("{\"size\": %zu, \"encode\": %.9f, \"decode\": %.9f}\n", best.size, best.encode,
           best.decode);
    mem_free(blobs);
    return EXIT_SUCCESS;
}
