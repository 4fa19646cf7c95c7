/* Checks a request, and plans what the host gets. That is written anew, so the host cannot read it another way. */
#include "base/ascii.h"
#include "base/base64.h"
#include "base/error.h"
#include "base/percent.h"
#include "base/text.h"
#include "intercept/login.h"
#include "intercept/session.h"

#include <cordon/policy.h>

#define DIGITS "0123456789"
#define TOKEN DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"

/* They speak of one hop, or libcurl writes them. */
static const char *const not_passed[] = {"Connection", "Keep-Alive",        "Upgrade", "HTTP2-Settings",
                                         "TE",         "Trailer",           "Expect",  "Content-Length",
                                         "Host",       "Transfer-Encoding", NULL};
/* Web frameworks take these in place of the method, or of the path. */
static const char *const other_methods[] = {"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", NULL};
static const char *const other_paths[] = {"X-Original-URL", "X-Rewrite-URL", NULL};

/* A refusal of the service's own, which the caller hears of. */
static int refuse(const Session *session, int status, SandboxError *error, const char *reason)
{
    const SandboxInterception *connection = session->job->connection;
    cordon_fail(error, CORDON_E_DENIED, 0, "%s", reason);
    connection->refused(connection->context, error->message);
    return status;
}

/* The last value, and how many there are. */
static const char *find(const Request *request, const char *name, size_t *count)
{
    const char *value = NULL;
    for (size_t i = 0; i < request->headers.count; i++) {
        if (same_word(request->headers.items[i].name, name)) {
            value = request->headers.items[i].value;
            if (count)
                ++*count;
        }
    }
    return value;
}

static bool is_token(const char *text)
{
    return *text && !text[strspn(text, TOKEN)];
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if (((unsigned char)*text < ' ' && *text != '\t') || *text == 0x7F)
            return true;
    return false;
}

static bool has_malformed_header(const Request *request)
{
    for (size_t i = 0; i < request->headers.count; i++)
        if (!is_token(request->headers.items[i].name) || has_control(request->headers.items[i].value))
            return true;
    return request->garbled;
}

static bool is_length(const char *text)
{
    enum { MOST_DIGITS = 18 };
    return *text && !text[strspn(text, DIGITS)] && strlen(text) <= MOST_DIGITS;
}

static const char *find_fault(const Request *request, Plan *plan)
{
    size_t framings = 0;
    size_t hosts = 0;
    const char *length = find(request, "Content-Length", &framings);
    const char *coding = find(request, "Transfer-Encoding", &framings);
    find(request, "Host", &hosts);
    if (has_malformed_header(request))
        return "a request has a malformed header";
    if (!is_token(request->method) || has_control(request->target) || strpbrk(request->target, " \t#"))
        return "a request has a malformed method or target";
    if (same_word(request->method, "CONNECT"))
        return "a tunnel (CONNECT) cannot pass through a host whose requests are checked";
    if (hosts > 1)
        return "a request has more than one Host";
    if (framings > 1 || (coding && !same_word(coding, "chunked")) || (length && !is_length(length)))
        return "a request must give its length once, by Content-Length or by Transfer-Encoding: chunked";
    plan->length = coding ? UNKNOWN_LENGTH : 0;
    if (length)
        plan->length = strtoll(length, NULL, 10);
    plan->has_body = framings && !(plan->length == 0 && text_equal(request->method, "HEAD"));
    if (plan->has_body && text_equal(request->method, "HEAD"))
        return "a HEAD request cannot have a body";
    return NULL;
}

/* The name in HOST[:PORT], if that is the host which was allowed; otherwise NULL. */
static const char *own_name(const Session *session, const char *authority)
{
    const SandboxInterception *connection = session->job->connection;
    SandboxHost host;
    if (cordon_host_parse(authority, strlen(authority), &host, NULL) < 0 ||
        (host.port && host.port != connection->port))
        return NULL;
    EACH_STRING(name, local_names)
        if (text_equal(host.name, *name) && strings_contain(local_names, connection->host))
            return *name;
    return text_equal(host.name, connection->host) ? connection->host : NULL;
}

/* What follows the scheme of a target such as http://host/path; NULL for any other. */
static const char *after_scheme(const char *target)
{
    static const char *const schemes[] = {"http://", "https://", NULL};
    EACH_STRING(scheme, schemes)
        if (ascii_compare_n(target, *scheme, strlen(*scheme)) == 0)
            return target + strlen(*scheme);
    return NULL;
}

/* Every name that the client gave must be the one that it was allowed. */
static const char *find_other_site(const Session *session, Request *request, Plan *plan)
{
    Arena *arena = &request->arena;
    const char *host = find(request, "Host", NULL);
    const char *target = request->target;
    char name[256];
    unsigned type;
    if (session->tls && gnutls_server_name_get(session->tls, name, &(size_t){sizeof name}, &type, 0) == 0 &&
        !own_name(session, name))
        return "the TLS server name is another host's";
    const char *authority = after_scheme(target);
    if (authority) {
        size_t size = strcspn(authority, "/?");
        if (!own_name(session, arena_bytes(arena, authority, size)))
            return "a request's target is at another host";
        target = authority + size;
        if (*target != '/')
            target = arena_format(arena, "/%s", target);
    }
    plan->target = target;
    plan->host = session->job->connection->host;
    if (host)
        plan->host = own_name(session, host);
    if (!plan->host)
        return "a request's Host is another host's";
    if (*plan->target != '/' && !(text_equal(target, "*") && text_equal(request->method, "OPTIONS")))
        return "a request's target is not a path";
    if (host)
        strings_add(arena, &plan->lines, arena_format(arena, "Host: %s", host));
    return NULL;
}

static int check_rules(const Session *session, Request *request, const Plan *plan, SandboxError *error)
{
    const SandboxInterception *connection = session->job->connection;
    Arena *arena = &request->arena;
    const char *path = arena_bytes(arena, plan->target, strcspn(plan->target, "?"));
    if (connection->check(connection->context, request->method, path, error) < 0)
        return -1;
    /* Web frameworks take `_method` in the query too, and PHP reads a dot in a name as an underscore. */
    Strings fields = strings_split(arena, plan->target + strlen(path), "?&;");
    for (size_t i = 0; i < fields.count && !arena->failed; i++) {
        char *field = (char *)fields.items[i];
        MHD_http_unescape(field);
        if ((*field == '_' || *field == '.') && text_after(field + 1, "method=") &&
            connection->check(connection->context, strchr(field, '=') + 1, path, error) < 0)
            return -1;
    }
    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];
        int status = 0;
        if (among_words(header->name, other_methods)) {
            status = connection->check(connection->context, header->value, path, error);
        } else if (among_words(header->name, other_paths)) {
            const char *other = arena_bytes(arena, header->value, strcspn(header->value, "?"));
            status = connection->check(connection->context, request->method, other, error);
        }
        if (status < 0)
            return -1;
    }
    return 0;
}

/* A client that speaks plain HTTP to a port meant for TLS must not put the value on the wire. */
static bool may_carry_secrets(const Session *session)
{
    const SandboxInterception *connection = session->job->connection;
    return session->tls || connection->port == 80 || strings_contain(local_names, connection->host);
}

/* Whether the text holds the placeholder of the secret at that position, and the secret may go to this host. */
static bool is_due(Session *session, size_t position, const char *text, size_t size)
{
    const SandboxInterception *connection = session->job->connection;
    const Swap *reveal = &session->job->secrets->list.items[position].reveal;
    if (!memmem(text, size, reveal->from, reveal->from_size))
        return false;
    if (!(session->asked & CORDON_BIT(position)) && connection->has_secret(connection->context, position))
        session->granted |= CORDON_BIT(position);
    session->asked |= CORDON_BIT(position);
    return session->granted & CORDON_BIT(position);
}

static Swaps find_secrets(Session *session, Arena *arena, const char *text, size_t size)
{
    Swaps found = {0};
    for (size_t i = 0; i < session->job->secrets->list.count; i++) {
        const Secret *secret = &session->job->secrets->list.items[i];
        Swap swap = secret->reveal;
        if (is_due(session, i, text, size) && (!secret->token_file || login_reveal(arena, secret, text, size, &swap)))
            LIST_ADD(arena, &found, swap);
    }
    return found;
}

/* Swaps the placeholders in the query that may be swapped there, and reports the others. Returns whether it swapped. */
static bool plan_query(Session *session, Arena *arena, Plan *plan)
{
    const SandboxInterception *connection = session->job->connection;
    const char *query = plan->target + strcspn(plan->target, "?");
    Swaps found = {0};
    for (size_t i = 0; i < session->job->secrets->list.count; i++) {
        const Secret *secret = &session->job->secrets->list.items[i];
        if (!is_due(session, i, query, strlen(query)))
            continue;
        if (!secret->in_query) {
            connection->refused(connection->context,
                                arena_format(arena,
                                             "got the placeholder of $%s in a query, where it is not swapped; send it "
                                             "in a header, or give the secret \"query\": true",
                                             secret->variable));
            continue;
        }
        AUTO_BUFFER Buffer encoded = {0};
        percent_add(&encoded, secret->reveal.to);
        arena->failed |= encoded.failed;
        Swap swap = secret->reveal;
        swap.to = arena_text(arena, buffer_text(&encoded));
        swap.to_size = strlen(swap.to);
        LIST_ADD(arena, &found, swap);
    }
    if (!found.count)
        return false;
    AUTO_BUFFER Buffer target = {0};
    buffer_add(&target, plan->target, (size_t)(query - plan->target));
    scrub_all(&found, query, strlen(query), &target);
    arena->failed |= target.failed;
    plan->target = arena_text(arena, buffer_text(&target));
    return true;
}

/* The header's value with the secrets in it; or the value itself, if it has none. */
static const char *reveal(Session *session, Arena *arena, const Header *header, Plan *plan)
{
    AUTO_BUFFER Buffer decoded = {0};
    AUTO_BUFFER Buffer revealed = {0};
    AUTO_BUFFER Buffer encoded = {0};
    Swaps found = find_secrets(session, arena, header->value, strlen(header->value));
    if (found.count) {
        scrub_all(&found, header->value, strlen(header->value), &revealed);
        arena->failed |= revealed.failed;
        return arena_text(arena, buffer_text(&revealed));
    }
    if (ascii_compare_n(header->value, "Basic ", strlen("Basic ")) != 0 || plan->conceal.count == MOST_SWAPS)
        return header->value;
    const char *given = header->value + strlen("Basic ");
    given += strspn(given, " ");
    base64_decode(&decoded, given);
    found = find_secrets(session, arena, buffer_text(&decoded), decoded.size);
    if (!found.count)
        return header->value;
    scrub_all(&found, decoded.data, decoded.size, &revealed);
    /* A value that is USER:PASSWORD can stand as the user, and then the empty password after it goes. */
    const char *colon = strchr(buffer_text(&revealed), ':');
    if (colon && colon[1] && strchr(decoded.data, ':') == decoded.data + decoded.size - 1)
        revealed.size--;
    text_add_base64(&encoded, buffer_text(&revealed), revealed.size);
    arena->failed |= revealed.failed || encoded.failed;
    const char *real = arena_text(arena, buffer_text(&encoded));
    /* An echo then gives back just what the client sent. Credentials that were not padded keep the real length. */
    if (!arena->failed && (session->job->secrets->resizes || strlen(given) == encoded.size))
        LIST_ADD(arena, &plan->conceal, (Swap){real, given, encoded.size, strlen(given)});
    return arena_format(arena, "Basic %s", real);
}

/* With secrets about, only what can be scrubbed is asked for. A range of compressed bytes cannot be decoded. */
static const char *passed_value(const Session *session, const Request *request, const Header *header)
{
    if (among_words(header->name, not_passed) || ascii_compare_n(header->name, "Proxy-", strlen("Proxy-")) == 0)
        return NULL;
    if (!session_scrubs(session))
        return header->value;
    if (same_word(header->name, "Accept-Encoding"))
        return strstr(header->value, "gzip") && !find(request, "Range", NULL) ? "gzip" : "identity";
    if (same_word(header->name, "Sec-WebSocket-Extensions"))
        return NULL;
    return header->value;
}

/* Returns whether a secret is among them. */
static bool plan_headers(Session *session, Request *request, Plan *plan)
{
    Arena *arena = &request->arena;
    bool secret = false;
    for (size_t i = 0; i < session->job->secrets->conceal.count; i++)
        LIST_ADD(arena, &plan->conceal, session->job->secrets->conceal.items[i]);
    for (size_t i = 0; i < request->headers.count; i++) {
        Header header = {request->headers.items[i].name, passed_value(session, request, &request->headers.items[i])};
        if (!header.value)
            continue;
        const char *value = reveal(session, arena, &header, plan);
        secret |= value != header.value;
        /* To libcurl, "Name;" is an empty header, and "Name:" leaves out one of its own. */
        strings_add(arena, &plan->lines, arena_format(arena, "%s%s%s", header.name, *value ? ": " : ";", value));
    }
    for (size_t i = 0; i < session->job->secrets->list.count; i++)
        if (session->job->secrets->list.items[i].token_file && (session->granted & CORDON_BIT(i)))
            login_conceal(arena, &session->job->secrets->list.items[i], &plan->conceal);
    strings_extend(arena, &plan->lines, (const char *const[]){"Accept:", "Accept-Encoding:", "Expect:", NULL});
    plan->websocket = same_word(find(request, "Upgrade", NULL), "websocket") && text_equal(request->method, "GET") &&
                      plan->length == 0 && request->received;
    if (plan->websocket)
        strings_extend(arena, &plan->lines,
                       (const char *const[]){"Connection: Upgrade", "Upgrade: websocket", "Transfer-Encoding:", NULL});
    return secret;
}

/* Before any check, so that the rules bind these headers too. */
static void set_headers(const SandboxInterception *connection, Request *request, Plan *plan)
{
    Arena *arena = &request->arena;
    for (const char *const *pair = connection->headers; *pair; pair += 2) {
        Headers others = {0};
        for (size_t i = 0; i < request->headers.count; i++)
            if (!same_word(request->headers.items[i].name, pair[0]))
                LIST_ADD(arena, &others, request->headers.items[i]);
        LIST_ADD(arena, &others, (Header){pair[0], pair[1]});
        request->headers = others;
    }
    EACH_STRING(text, connection->hidden) {
        size_t size = strlen(*text);
        char *mask = arena_alloc(arena, size + 1);
        if (mask && size)
            LIST_ADD(arena, &plan->conceal, (Swap){*text, memset(mask, '*', size), size, size});
    }
}

int request_plan(Session *session, Request *request, Plan *plan, SandboxError *error)
{
    if (sets_headers(session->job->connection))
        set_headers(session->job->connection, request, plan);
    const char *reason = find_fault(request, plan);
    if (reason)
        return refuse(session, MHD_HTTP_BAD_REQUEST, error, reason);
    reason = find_other_site(session, request, plan);
    if (reason)
        return refuse(session, MHD_HTTP_FORBIDDEN, error, reason);
    if (session->job->connection->check && check_rules(session, request, plan, error) < 0)
        return MHD_HTTP_FORBIDDEN;
    const SandboxInterception *connection = session->job->connection;
    if (session->tls && text_equal(request->method, "POST"))
        plan->login = login_at(session->job->secrets, connection->host, connection->port, plan->target);
    bool in_headers = plan_headers(session, request, plan) || sets_headers(connection);
    bool in_query = plan_query(session, &request->arena, plan);
    if ((in_headers || in_query) && !may_carry_secrets(session))
        return refuse(session, MHD_HTTP_FORBIDDEN, error, "a secret is not sent over plain HTTP; use https://");
    if (!request->arena.failed)
        return 0;
    fail_memory(error);
    return MHD_HTTP_INTERNAL_SERVER_ERROR;
}
