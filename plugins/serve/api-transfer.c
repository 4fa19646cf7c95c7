/* envd's /files: uploads, and the signed URLs of uploads and downloads. An upload is written only once all of it has
 * come, so one that is cut short leaves the old file as it was. */
#include "base/ascii.h"
#include "base/io.h"
#include "base/text.h"
#include "serve/files.h"

#include <gnutls/crypto.h>
#include <sys/mman.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

enum { MOST_PARTS = 10000, LONGEST_PART_HEAD = 16384 };

static bool signs(Call *call, const Box *box)
{
    const char *path = call_query(call, "path");
    const char *user = call_query(call, "username");
    const char *expiry = call_query(call, "signature_expiration");
    AUTO_BUFFER Buffer text = {0};
    AUTO_BUFFER Buffer signature = {0};
    unsigned char digest[32];
    buffer_format(&text, "%s:%s:%s:%s%s%s", path ? path : "", text_equal(call->method, "POST") ? "write" : "read",
                  user ? user : "", box->token, expiry ? ":" : "", expiry ? expiry : "");
    if (text.failed || gnutls_hash_fast(GNUTLS_DIG_SHA256, text.data, text.size, digest) < 0)
        return false;
    buffer_add_text(&signature, "v1_");
    text_add_base64(&signature, digest, sizeof digest);
    if (signature.failed)
        return false;
    signature.data[strcspn(signature.data, "=")] = '\0';
    return secret_equal(call_query(call, "signature"), signature.data);
}

/* A signed URL need not name its sandbox. Anyone may send one, so the hashing holds no lock. */
static Box *find_signer(Call *call)
{
    AUTO(boxes_release) Boxes boxes = {0};
    boxes_gather(call->server, NULL, &boxes);
    for (size_t i = 0; i < boxes.count; i++)
        if (signs(call, boxes.items[i]))
            return box_hold(boxes.items[i]);
    return NULL;
}

int transfer_check_signature(Call *call)
{
    const char *expiry = call_query(call, "signature_expiration");
    bool valid = false;
    /* Percent-encoding makes a path up to three times as long. */
    if (strlen(call->target) <= 3 * (size_t)PATH_MAX) {
        if (call->box) {
            valid = signs(call, call->box);
        } else {
            call->box = find_signer(call);
            valid = call->box != NULL;
        }
    }
    if (!valid)
        return refuse(call, 401, "invalid signature");
    if (expiry && strtoll(expiry, NULL, 10) < clock_wall_ms() / 1000)
        return refuse(call, 401, "signature is already expired");
    return 0;
}

typedef struct Bytes {
    const char *data;
    size_t size;
} Bytes;

static void unmap(Bytes *bytes)
{
    if (bytes->size)
        munmap((void *)bytes->data, bytes->size);
}

static int map_spool(Call *call, Bytes *bytes)
{
    void *data = "";
    if (call->spooled)
        data = mmap(NULL, call->spooled, PROT_READ, MAP_SHARED, call->spool, 0);
    if (data == MAP_FAILED)
        return refuse(call, 507, "the server has no room for the upload: %s", strerror(errno));
    *bytes = (Bytes){data, call->spooled};
    return 0;
}

/* Adds what the spool unpacks to at its end. */
static int inflate_spool(Call *call)
{
    AUTO(unmap) Bytes packed = {0};
    z_stream stream = {0};
    if (map_spool(call, &packed) < 0)
        return -1;
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
        return refuse(call, 503, "the server is out of memory");
    int state = Z_OK;
    for (size_t at = 0; !call->status && (state == Z_OK || (state == Z_STREAM_END && at < packed.size));) {
        unsigned char chunk[65536];
        if (state == Z_STREAM_END)
            inflateReset(&stream);
        stream.next_in = (const Bytef *)packed.data + at;
        stream.avail_in = (uInt)MIN(packed.size - at, UINT_MAX);
        stream.next_out = chunk;
        stream.avail_out = sizeof chunk;
        state = inflate(&stream, Z_NO_FLUSH);
        at = (size_t)((const char *)stream.next_in - packed.data);
        if (call_spool(call, chunk, sizeof chunk - stream.avail_out) == 0 &&
            call->spooled - packed.size > (uint64_t)call->server->max_upload)
            refuse(call, 413, "unpacked, this upload is larger than the server's --max-upload");
    }
    inflateEnd(&stream);
    if (call->status)
        return -1;
    if (state != Z_STREAM_END)
        return refuse(call, 400, "the body is not whole, valid gzip");
    return 0;
}

typedef struct Part {
    const char *path;
    Bytes content;
} Part;
typedef LIST(Part) Parts;

/* The value of `name=` among a header's parameters, or NULL. */
static const char *parameter(Arena *arena, const char *header, const char *name)
{
    const char *at = header;
    for (;;) {
        at += strcspn(at, ";\r");
        if (*at != ';')
            return NULL;
        at += 1 + strspn(at + 1, " ");
        bool wanted = ascii_compare_n(at, name, strlen(name)) == 0;
        at += strcspn(at, "=;\r");
        if (*at == '=')
            at++;
        const char *ends = "; \r";
        if (*at == '"') {
            at++;
            ends = "\"\r";
        }
        size_t size = strcspn(at, ends);
        if (wanted)
            return arena_bytes(arena, at, size);
        at += size;
    }
}

/* Forms encode just these three in a file's name. */
static const char *unescape_name(Arena *arena, const char *name)
{
    AUTO_BUFFER Buffer plain = {0};
    while (*name) {
        if (text_after(name, "%22") || text_after(name, "%0A") || text_after(name, "%0D")) {
            char meant = (char)strtoul((const char[]){name[1], name[2], '\0'}, NULL, 16);
            buffer_add(&plain, &meant, 1);
            name += strlen("%22");
        } else {
            buffer_add(&plain, name++, 1);
        }
    }
    arena->failed |= plain.failed;
    return arena_text(arena, buffer_text(&plain));
}

static int add_part(Call *call, const char *start, const char *end, Parts *parts)
{
    Arena *arena = &call->arena;
    const char *blank = memmem(start, MIN((size_t)(end - start), LONGEST_PART_HEAD), "\r\n\r\n", 4);
    if (!blank)
        return refuse(call, 400, "the form is malformed: a part has no Content-Disposition");
    const char *head = arena_bytes(arena, start, (size_t)(blank - start));
    const char *disposition = ascii_find(head, "\nContent-Disposition:");
    if (!disposition)
        return refuse(call, 400, "the form is malformed: a part has no Content-Disposition");
    if (!text_equal(parameter(arena, disposition, "name="), "file"))
        return 0;
    const char *path = call_query(call, "path");
    const char *name = parameter(arena, disposition, "filename=");
    bool has_path = path && *path;
    bool has_name = name && *name;
    if ((has_path && parts->count) || (!has_path && !has_name))
        return refuse(call, 400, "give `path` with one file, or a filename with each");
    if (!has_path)
        path = unescape_name(arena, name);
    LIST_ADD(arena, parts, (Part){path, {blank + 4, (size_t)(end - blank - 4)}});
    return 0;
}

static int split_form(Call *call, const char *boundary, Bytes body, Parts *parts)
{
    const char *mark = arena_format(&call->arena, "\r\n--%s", boundary);
    const char *end = body.data + body.size;
    size_t size = strlen(mark);
    if (call->arena.failed)
        return -1;
    /* The first needs no line break before it. */
    const char *at = memmem(body.data, body.size, mark + 2, size - 2);
    if (at)
        at += size - 2;
    for (int count = 0; at && end - at >= 2; count++) {
        bool is_last = memcmp(at, "--", 2) == 0;
        if (is_last && !parts->count)
            return refuse(call, 400, "the form has no part named `file`");
        if (is_last)
            return 0;
        if (count == MOST_PARTS)
            return refuse(call, 413, "a form may hold at most %d parts", MOST_PARTS);
        const char *next = memmem(at, (size_t)(end - at), mark, size);
        if (!next)
            break;
        if (add_part(call, at, next, parts) < 0)
            return -1;
        at = next + size;
    }
    return refuse(call, 400, "the form is malformed: it ends before its last boundary");
}

static int store(Call *call, const Part *part, const cJSON *metadata, JsonWriter *json)
{
    const char *path = call_path(call, part->path);
    AUTO_VISIT Visit visit = {0};
    if (call_enter(call, &visit) < 0)
        return -1;
    SandboxError error;
    const Bytes *content = &part->content;
    if (cordon_write_file(call->box->sandbox, path, content->data, content->size, 0, CORDON_AS_COMMAND, &error) < 0)
        return refuse_path(call, path, &error);
    if (metadata_replace(call, path, metadata) < 0)
        return -1;
    json_begin(json, NULL, '{');
    json_put_text(json, "name", strrchr(path, '/') + 1);
    json_put_text(json, "path", path);
    json_put_text(json, "type", "file");
    if (metadata->child)
        metadata_put(json, call->box, path);
    json_end(json, '}');
    return 0;
}

static int upload(Call *call)
{
    const char *type = call_header(call, "Content-Type");
    const char *encoding = call_header(call, "Content-Encoding");
    const char *boundary = NULL;
    if (type && ascii_find(type, "multipart/"))
        boundary = parameter(&call->arena, type, "boundary=");
    const char *path = call_query(call, "path");
    bool packed = encoding && ascii_compare(encoding, "identity") != 0;
    AUTO_JSON cJSON *metadata = metadata_read(call);
    if (!metadata)
        return -1;
    if (packed && ascii_compare(encoding, "gzip") != 0)
        return refuse(call, 400, "the only Content-Encoding is gzip");
    if (!boundary && !(type && ascii_find(type, "application/octet-stream") && path && *path))
        return refuse(call, 400, "send multipart/form-data, or application/octet-stream with `path`");
    size_t skipped = packed ? call->spooled : 0;
    AUTO(unmap) Bytes spool = {""};
    if (call_check_user(call) < 0 || (packed && inflate_spool(call) < 0) || map_spool(call, &spool) < 0)
        return -1;
    Bytes body = {spool.data + skipped, spool.size - skipped};
    Parts parts = {0};
    if (!boundary)
        LIST_ADD(&call->arena, &parts, (Part){path, body});
    else if (split_form(call, boundary, body, &parts) < 0)
        return -1;
    AUTO(json_writer_free) JsonWriter json = {0};
    json_begin(&json, NULL, '[');
    for (size_t i = 0; i < parts.count; i++)
        if (store(call, &parts.items[i], metadata, &json) < 0)
            return -1;
    json_end(&json, ']');
    return reply_json(call, 200, &json);
}

const Route transfer_routes[] = {
    {"GET", "/files", transfer_download, .tool = "read_file"},
    {"POST", "/files", upload, .body = BODY_UPLOAD, .tool = "write_file"},
    {0},
};
