/* A backend for an HTTP service that takes only code and a language, and keeps nothing between calls.
 *   cc -shared -fPIC -o snippets.so snippets.c $(pkg-config --cflags --libs cordon libcurl libcjson)
 *
 *   config    {"backend": "snippets", "backends": {"snippets": {"url": "https://run.example.com/execute"}}}
 *   request   {"code": TEXT, "language": NAME, "timeout_ms": N, "network": BOOL}
 *   answer    {"stdout": BASE64, "stderr": BASE64, "exit_code": N, "timed_out": BOOL} */
#include <cJSON.h>
#include <cordon/plugin.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_ANSWER = 64 << 20, PATIENCE_MS = 15000 };

typedef struct Snippets {
    SandboxBackend backend;
    CURL *curl; /* one connection is enough: without CORDON_CAN_OVERLAP, the core queues the calls */
    int network;
} Snippets;

typedef struct Answer {
    char *text;
    size_t size;
} Answer;

static size_t collect(char *data, size_t one, size_t size, void *context)
{
    Answer *answer = context;
    char *grown = answer->size + size <= LARGEST_ANSWER ? realloc(answer->text, answer->size + size + one) : NULL;
    if (!grown)
        return 0;
    memcpy(grown + answer->size, data, size);
    *answer = (Answer){grown, answer->size + size};
    return size;
}

static cJSON *post(CURL *curl, const char *body, int64_t timeout_ms, SandboxError *error)
{
    Answer answer = {0};
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(timeout_ms ? timeout_ms + PATIENCE_MS : 0));
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    cJSON *parsed = code == CURLE_OK && status == 200 ? cJSON_ParseWithLength(answer.text, answer.size) : NULL;
    if (code != CURLE_OK)
        cordon_fail(error, CORDON_E_LOST, 0, "call the snippets service: %s", curl_easy_strerror(code));
    else if (!parsed)
        cordon_fail(error, CORDON_E_LOST, 0, "the snippets service gave HTTP status %ld and no result", status);
    curl_slist_free_all(headers);
    free(answer.text);
    return parsed;
}

/* Decodes in place, and writes the bytes to the sink. The core captures, caps or streams them. */
static int deliver(char *base64, const SandboxSink *sink)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (!base64 || !strchr("=", base64[strspn(base64, digits)]))
        return -1;
    size_t size = 0;
    unsigned bits = 0, count = 0;
    for (const char *at = base64; *at && *at != '='; at++) {
        bits = bits << 6 | (unsigned)(strchr(digits, *at) - digits);
        if ((count += 6) >= 8)
            base64[size++] = (char)(bits >> (count -= 8));
    }
    cordon_sink_write(sink, base64, size);
    return 0;
}

/* What comes back is input like any other: check it before believing it. */
static int read_answer(const cJSON *answer, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    const cJSON *status = cJSON_GetObjectItem(answer, "exit_code");
    if (!cJSON_IsNumber(status) || status->valueint < 0 || status->valueint > 255 ||
        deliver(cJSON_GetStringValue(cJSON_GetObjectItem(answer, "stdout")), &request->out) < 0 ||
        deliver(cJSON_GetStringValue(cJSON_GetObjectItem(answer, "stderr")), &request->err) < 0)
        return cordon_fail(error, CORDON_E_LOST, 0, "the snippets service's answer lacks a status or its output");
    result->outcome = cJSON_IsTrue(cJSON_GetObjectItem(answer, "timed_out")) ? CORDON_TIMED_OUT : CORDON_EXITED;
    result->exit_code = status->valueint;
    return 0;
}

static int execute(SandboxBackend *self, const SandboxRequest *request, SandboxResult *result, SandboxError *error)
{
    const Snippets *snippets = (Snippets *)self;
    cJSON *call = cJSON_CreateObject();
    char *body = NULL;
    if (cJSON_AddStringToObject(call, "code", request->code) &&
        cJSON_AddStringToObject(call, "language", request->language) &&
        cJSON_AddNumberToObject(call, "timeout_ms", (double)request->timeout_ms) &&
        cJSON_AddBoolToObject(call, "network", snippets->network))
        body = cJSON_PrintUnformatted(call);
    cJSON_Delete(call);
    if (!body)
        return cordon_fail(error, CORDON_E_MEMORY, ENOMEM, "make the call");
    cJSON *answer = post(snippets->curl, body, request->timeout_ms, error);
    int status = answer ? read_answer(answer, request, result, error) : -1;
    cJSON_Delete(answer);
    free(body);
    return status;
}

static void dispose(SandboxBackend *self)
{
    curl_easy_cleanup(((Snippets *)self)->curl);
    free(self);
}

/* A handle for the service that the options name, or NULL. */
static CURL *open_service(const SandboxSetup *setup, SandboxError *error)
{
    cJSON *options = cJSON_Parse(setup->options);
    const char *url = cJSON_GetStringValue(cJSON_GetObjectItem(options, "url"));
    CURL *curl = url ? curl_easy_init() : NULL;
    if (curl) {
        curl_easy_setopt(curl, CURLOPT_URL, url);
        curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)PATIENCE_MS);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    } else {
        cordon_fail(error, CORDON_E_UNAVAILABLE, 0, "set backends.snippets.url to the address of the service");
    }
    cJSON_Delete(options);
    return curl;
}

static int probe(SandboxSetup *setup, SandboxError *error)
{
    CURL *curl = open_service(setup, error);
    if (!curl)
        return -1;
    curl_easy_cleanup(curl);
    /* These are the service's promises, which `cordon conform` puts to the test. */
    setup->facts->guarantees = CORDON_ENFORCES_FILES | CORDON_ENFORCES_NETWORK | CORDON_ENFORCES_TIMEOUT;
    setup->facts->abilities = CORDON_CAN_CODE;
    return 0;
}

static int create(SandboxSetup *setup, SandboxBackend **backend, SandboxError *error)
{
    Snippets *snippets = malloc(sizeof *snippets);
    if (!snippets)
        return cordon_fail(error, CORDON_E_MEMORY, ENOMEM, "make a sandbox");
    *snippets = (Snippets){{execute, dispose}, open_service(setup, error), setup->spec->network == CORDON_NETWORK_ALL};
    if (!snippets->curl) {
        free(snippets);
        return -1;
    }
    *backend = &snippets->backend;
    return 0;
}

const SandboxPlugin *cordon_plugin_v1(void)
{
    static const SandboxPlugin plugin = {.size = sizeof plugin,
                                         .kind = CORDON_BACKEND,
                                         .name = "snippets",
                                         .summary = "an example: an HTTP service that runs code",
                                         .probe = probe,
                                         .create = create};
    return &plugin;
}
