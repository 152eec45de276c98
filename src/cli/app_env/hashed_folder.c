/* Folders with a file for each root, named for its subject, which OpenSSL reads only on demand. */
#include <stdlib.h>

#include "cli/app_env/app_env.h"

const char *save_hashed_folder(struct app_env *env, roots_t *roots)
{
    /* So that a second run, which reads this folder, arrives at the same one. */
    roots_sort(roots);
    const char *folder = app_env_folder(env, roots_as_pem(&env->arena, roots));
    folder = arena_printf(&env->arena, "%s/trust.d", folder);
    unsigned long *hashes = xcalloc((size_t)sk_X509_num(roots) + 1, sizeof(*hashes));
    for (int i = 0; i < sk_X509_num(roots); i++) {
        hashes[i] = X509_subject_name_hash(sk_X509_value(roots, i));
        int namesakes = 0;
        for (int earlier = 0; earlier < i; earlier++)
            namesakes += hashes[earlier] == hashes[i];
        char *path = arena_printf(&env->arena, "%s/%08lx.%d", folder, hashes[i], namesakes);
        struct buf pem = {0};
        root_append_pem(&pem, sk_X509_value(roots, i));
        app_env_write(env, path, buf_slice(&pem), 0644);
        buf_clear(&pem);
    }
    free(hashes);
    return folder;
}

/* Adds what OpenSSL finds in a hashed folder for this root's subject, as any user. */
static void look_up(struct app_env *env, const char *folder, X509 *root, roots_t *found)
{
    for (int i = 0;; i++) {
        const char *path =
            arena_printf(&env->arena, "%s/%08lx.%d", folder, X509_subject_name_hash(root), i);
        cache_note_input(&env->cache, path);
        if (!is_public(path) || !roots_add_file(found, path, &env->cache))
            return;
    }
}

/*
 * OpenSSL looks in the folder only for a subject that the bundle lacks. So both must have the very
 * same roots of that name, or leaving them out of the bundle would change what is trusted.
 */
bool hashed_folder_covers(struct app_env *env, const char *folder, const roots_t *bundle,
                          X509 *root)
{
    roots_t *wanted = roots_named_as(bundle, root), *found = roots_new();
    look_up(env, folder, root, found);
    roots_sort(wanted);
    roots_sort(found);
    bool is_same = slice_equal(roots_as_pem(&env->arena, wanted), roots_as_pem(&env->arena, found));
    roots_free(wanted);
    roots_free(found);
    return is_same;
}
