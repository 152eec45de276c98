#include "cli/ca_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <openssl/pem.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"

#define ACL_ATTRIBUTE "system.posix_acl_access"

/* One of the two files, on its way to the disk. */
struct output {
    const char *path;
    mode_t mode; /* for a new file */
    BIO *pem;
    char *draft; /* while one exists */
};

bool ca_folder_open(struct ca_folder *folder, const char *dir, const char *name,
                    struct problem *problem)
{
    char *real = folder_make(dir) ? realpath(dir, NULL) : NULL;
    if (!real)
        return fail(problem, "cannot make the folder %s: %s", dir, strerror(errno));
    folder->cert = xasprintf("%s/%s.pem", real, name);
    folder->key = xasprintf("%s/%s.key", real, name);
    free(real);
    return true;
}

void ca_folder_clear(struct ca_folder *folder)
{
    free(folder->cert);
    free(folder->key);
}

static bool is_missing(const char *path)
{
    struct stat status;
    return lstat(path, &status) != 0 && errno == ENOENT;
}

bool ca_folder_is_empty(const struct ca_folder *folder)
{
    return is_missing(folder->cert) && is_missing(folder->key);
}

static struct output cert_output(const char *path, const X509 *certificate, const X509 *root)
{
    struct output output = {.path = path, .mode = 0644, .pem = must_exist(BIO_new(BIO_s_mem()))};
    PEM_write_bio_X509(output.pem, certificate);
    if (root)
        PEM_write_bio_X509(output.pem, root);
    return output;
}

static struct output key_output(const char *path, const EVP_PKEY *key)
{
    struct output output = {.path = path, .mode = 0600, .pem = must_exist(BIO_new(BIO_s_secmem()))};
    PEM_write_bio_PrivateKey(output.pem, key, NULL, NULL, 0, NULL, NULL);
    return output;
}

static struct slice content_of(const struct output *output)
{
    char *bytes;
    long len = BIO_get_mem_data(output->pem, &bytes);
    return (struct slice){bytes, (size_t)len};
}

static void output_clear(struct output *output)
{
    if (output->draft)
        unlink(output->draft);
    free(output->draft);
    BIO_free(output->pem);
}

static bool cannot_write(const struct output *output, struct problem *problem)
{
    if (errno == EEXIST)
        return fail(problem, "%s exists already; remove it, or choose another --dir", output->path);
    return fail(problem, "cannot write %s: %s", output->path, strerror(errno));
}

static bool create(const struct output *output, struct problem *problem)
{
    return file_create(output->path, content_of(output), output->mode) ||
           cannot_write(output, problem);
}

bool ca_folder_create(const struct ca_folder *folder, const struct issuer *ca, const X509 *root,
                      struct problem *problem)
{
    struct output cert = cert_output(folder->cert, ca->certificate, root);
    struct output key = key_output(folder->key, ca->key);
    bool created = create(&cert, problem);
    if (created && !create(&key, problem)) {
        unlink(cert.path);
        created = false;
    }
    output_clear(&cert);
    output_clear(&key);
    return created;
}

/* With an ACL, the group's bits of the mode mean something else, so the two go together. */
static bool copy_access(const char *path, const struct stat *status, int fd)
{
    char *acl = xcalloc(1, XATTR_SIZE_MAX);
    ssize_t len = lgetxattr(path, ACL_ATTRIBUTE, acl, XATTR_SIZE_MAX);
    (void)fremovexattr(fd, ACL_ATTRIBUTE); /* one that the folder handed down */
    bool copied = fchown(fd, status->st_uid, status->st_gid) == 0 &&
                  (len <= 0 || fsetxattr(fd, ACL_ATTRIBUTE, acl, (size_t)len, 0) == 0) &&
                  fchmod(fd, status->st_mode & ACCESSPERMS) == 0;
    free(acl);
    return copied;
}

static bool write_draft(struct output *output, struct problem *problem)
{
    struct stat old = {.st_mode = S_IFREG | output->mode, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    if (lstat(output->path, &old) != 0 && errno != ENOENT)
        return cannot_write(output, problem);
    if (!S_ISREG(old.st_mode))
        return fail(problem,
                    "%s is not a regular file; for a link, give --dir the folder of the "
                    "file that it leads to",
                    output->path);
    char *draft = xasprintf("%s.XXXXXX", output->path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) {
        free(draft);
        return cannot_write(output, problem);
    }
    output->draft = draft;
    struct slice content = content_of(output);
    bool written = (dprintf(fd, "%.*s", SLICE_ARGS(content)) >= 0 && fsync(fd) == 0) ||
                   cannot_write(output, problem);
    if (written && !copy_access(output->path, &old, fd))
        written = fail(problem, "cannot keep the owner and mode of %s: %s", output->path,
                       strerror(errno));
    close(fd);
    return written;
}

static bool publish(struct output *output, struct problem *problem)
{
    if (rename(output->draft, output->path) != 0)
        return cannot_write(output, problem);
    free(output->draft);
    output->draft = NULL;
    return true;
}

bool ca_folder_replace(const struct ca_folder *folder, const struct issuer *ca, const X509 *root,
                       struct problem *problem)
{
    struct output cert = cert_output(folder->cert, ca->certificate, root);
    struct output key = key_output(folder->key, ca->key);
    bool replaced =
        write_draft(&cert, problem) && write_draft(&key, problem) && publish(&key, problem);
    if (replaced && !publish(&cert, problem))
        replaced = fail(problem, "%s; the key is new already, so run this again before a reload",
                        problem->text);
    output_clear(&cert);
    output_clear(&key);
    return replaced;
}
