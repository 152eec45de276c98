#include "cli/app_env/roots.h"

#include <dirent.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/units.h"

#define MAX_BUNDLE_SIZE (16 * MIB)

roots_t *roots_new(void)
{
    return must_exist(sk_X509_new_null());
}

void roots_free(roots_t *roots)
{
    sk_X509_pop_free(roots, X509_free);
}

void roots_add(roots_t *roots, X509 *root)
{
    X509_add_cert(roots, root, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP);
}

void roots_add_pem(roots_t *roots, struct slice pem)
{
    BIO *in = must_exist(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    /* A damaged block costs only itself. */
    while (!BIO_eof(in)) {
        X509 *root = PEM_read_bio_X509_AUX(in, NULL, NULL, "");
        if (root)
            roots_add(roots, root);
        X509_free(root);
    }
    ERR_clear_error();
    BIO_free(in);
}

void roots_add_all(roots_t *roots, const roots_t *others)
{
    for (int i = 0; i < sk_X509_num(others); i++)
        roots_add(roots, sk_X509_value(others, i));
}

roots_t *roots_named_as(const roots_t *roots, const X509 *model)
{
    roots_t *namesakes = roots_new();
    for (int i = 0; i < sk_X509_num(roots); i++) {
        if (X509_subject_name_cmp(sk_X509_value(roots, i), model) == 0)
            roots_add(namesakes, sk_X509_value(roots, i));
    }
    return namesakes;
}

static int compare(const X509 *const *left, const X509 *const *right)
{
    return X509_cmp(*left, *right);
}

void roots_sort(roots_t *roots)
{
    sk_X509_set_cmp_func(roots, compare);
    sk_X509_sort(roots);
}

bool roots_add_file(roots_t *roots, const char *path, struct cache *cache)
{
    cache_note_input(cache, path);
    struct buf pem = {0};
    bool is_read = file_read(path, MAX_BUNDLE_SIZE, &pem);
    roots_add_pem(roots, buf_slice(&pem));
    buf_clear(&pem);
    return is_read;
}

bool roots_add_folder(roots_t *roots, const char *path, bool hashed_only, struct cache *cache)
{
    cache_note_input(cache, path);
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char *file = xasprintf("%s/%s", path, entries[i]->d_name);
        struct stat status;
        if (fnmatch(hashed_only ? "????????.[0-9]*" : "*", entries[i]->d_name, 0) == 0) {
            /* A link that leads nowhere today may lead to a root tomorrow. */
            if (stat(file, &status) != 0 || S_ISREG(status.st_mode))
                roots_add_file(roots, file, cache);
        }
        free(file);
        free(entries[i]);
    }
    free(entries);
    return count >= 0;
}

bool root_has_marks(const X509 *root)
{
    X509 *same = (X509 *)root; /* these only read, but are not declared so */
    return X509_get0_trust_objects(same) || X509_get0_reject_objects(same);
}

void root_append_pem(struct buf *out, X509 *root)
{
    BIO *memory = must_exist(BIO_new(BIO_s_mem()));
    (root_has_marks(root) ? PEM_write_bio_X509_AUX : PEM_write_bio_X509)(memory, root);
    char *bytes;
    long len = BIO_get_mem_data(memory, &bytes);
    buf_append(out, (struct slice){bytes, (size_t)len});
    BIO_free(memory);
}

struct slice roots_as_pem(struct arena *arena, const roots_t *roots)
{
    struct buf pem = {0};
    for (int i = 0; i < sk_X509_num(roots); i++)
        root_append_pem(&pem, sk_X509_value(roots, i));
    const char *text = arena_printf(arena, "%.*s", SLICE_ARGS(buf_slice(&pem)));
    buf_clear(&pem);
    return slice_of(text);
}
