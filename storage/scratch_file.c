#include "storage/scratch_file.h"

#include <assert.h>
#include <endian.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/digest.h"
#include "base/mem.h"
#include "storage/fs.h"
#include "storage/parts.h"

enum { KEY_SIZE = 32, CIPHER_BLOCK = 16 };

struct scratch_file {
    struct data_dir *folder;
    int fd;
    uint64_t size;
    uint8_t key[KEY_SIZE];
};

int scratch_file_open(struct storage *storage, struct scratch_file **out, struct error *err)
{
    struct scratch_file *file = mem_alloc(1, sizeof *file, err);

    if (!file)
        return -1;
    *file = (struct scratch_file){.folder = storage->folder, .fd = -1};
    if (random_fill(file->key, sizeof file->key, err) < 0 ||
        data_dir_scratch_file(file->folder, &file->fd, err) < 0) {
        scratch_file_close(file);
        return -1;
    }
    *out = file;
    return 0;
}

void scratch_file_close(struct scratch_file *file)
{
    if (!file)
        return;
    fs_close(&file->fd);
    OPENSSL_cleanse(file->key, sizeof file->key);
    free(file);
}

uint64_t scratch_file_size(const struct scratch_file *file)
{
    return file->size;
}

/* AES in counter mode is its own inverse. No offset is written twice, so no counter is reused. */
static int apply_cipher(const struct scratch_file *file, uint64_t offset, uint8_t *data,
                        size_t size, struct error *err)
{
    const uint64_t counter[] = {0, htobe64(offset / CIPHER_BLOCK)};
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t skipped[CIPHER_BLOCK] = {0};
    int length;

    assert(size <= INT_MAX);
    bool done =
        cipher &&
        EVP_EncryptInit_ex(cipher, EVP_aes_256_ctr(), NULL, file->key, (const uint8_t *)counter) &&
        EVP_EncryptUpdate(cipher, skipped, &length, skipped, (int)(offset % CIPHER_BLOCK)) &&
        EVP_EncryptUpdate(cipher, data, &length, data, (int)size);

    EVP_CIPHER_CTX_free(cipher);
    return done ? 0 : error_no_memory(err);
}

int scratch_file_append(struct scratch_file *file, void *data, size_t size, struct error *err)
{
    if (data_dir_require_room(file->folder, size, err) < 0 ||
        apply_cipher(file, file->size, data, size, err) < 0 ||
        fs_write(file->fd, data, size, file->size, err) < 0)
        return -1;
    file->size += size;
    return 0;
}

int scratch_file_read(const struct scratch_file *file, uint64_t offset, void *out, size_t size,
                      struct error *err)
{
    size_t got = 0;

    if (fs_read(file->fd, out, size, offset, &got, err) < 0)
        return -1;
    if (got < size)
        return error_set(err, ERROR_IO, "a scratch file has lost its end");
    return apply_cipher(file, offset, out, size, err);
}
