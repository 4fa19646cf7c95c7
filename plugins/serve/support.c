/* Small helpers that the whole server uses: random texts, secrets, time, threads and JSON. */
#include "base/io.h"
#include "base/system.h"
#include "base/text.h"
#include "serve/server.h"

#include <gnutls/gnutls.h>
#include <stdio.h>
#include <string.h>

int random_text(char *text, size_t size, const char *alphabet, SandboxError *error)
{
    if (system_random(text, size) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "get random bytes");
    size_t count = strlen(alphabet);
    for (size_t i = 0; i < size; i++)
        text[i] = alphabet[(unsigned char)text[i] % count];
    text[size - 1] = '\0';
    return 0;
}

bool secret_equal(const char *given, const char *secret)
{
    size_t size = strlen(secret);
    return given && strlen(given) == size && gnutls_memcmp(given, secret, size) == 0;
}

void wait_a_tick(pthread_cond_t *condition, pthread_mutex_t *lock)
{
    thread_wait(condition, lock, deadline_after(TICK_MS));
}

int start_detached(void *(*body)(void *), void *context, SandboxError *error)
{
    pthread_t thread;
    if (thread_start(&thread, body, context) < 0)
        return cordon_fail(error, CORDON_E_SETUP, errno, "start a thread");
    pthread_detach(thread);
    return 0;
}

void buffer_drop(Buffer *buffer, size_t size)
{
    if (!size)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
    buffer->data[buffer->size] = '\0';
}

int64_t json_number(const cJSON *object, const char *name)
{
    const double most = (double)(INT64_C(1) << 53);
    double number = cJSON_GetNumberValue(json_member(object, name));
    if (number >= -most && number <= most)
        return (int64_t)number;
    return 0;
}

/* Parsed text may give a name twice. If only the first went, the second would be found in place of a new value. */
static void remove_members(cJSON *object, const char *name)
{
    cJSON *first = json_member(object, name);
    if (!first)
        return;
    cJSON *next = first->next;
    while (next) {
        cJSON *member = next;
        next = member->next;
        if (member->string && strcmp(member->string, name) == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(object, member));
    }
    /* Last, since `name` may be its own. */
    cJSON_Delete(cJSON_DetachItemViaPointer(object, first));
}

bool json_set(cJSON *object, const char *name, cJSON *value)
{
    remove_members(object, name);
    if (cJSON_AddItemToObject(object, name, value))
        return true;
    cJSON_Delete(value);
    return false;
}

bool json_set_copy(cJSON *object, const char *name, const cJSON *value)
{
    if (value)
        return json_set(object, name, cJSON_Duplicate(value, true));
    remove_members(object, name);
    return object != NULL;
}

bool json_set_text(cJSON *object, const char *name, const char *text)
{
    if (text)
        return json_set(object, name, cJSON_CreateString(text));
    return json_set_copy(object, name, NULL);
}

bool json_set_number(cJSON *object, const char *name, int64_t number)
{
    return json_set(object, name, cJSON_CreateNumber((double)number));
}

bool is_plain_name(const char *name)
{
    enum { LONGEST = 128 };
    if (!name || !*name || strlen(name) > LONGEST)
        return false;
    return !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")];
}

void json_put_texts(JsonWriter *json, const char *name, const char *const *texts)
{
    json_begin(json, name, '[');
    EACH_STRING(text, texts)
        json_put_text(json, NULL, *text);
    json_end(json, ']');
}

bool is_one_line(const char *text)
{
    for (; *text; text++)
        if (((unsigned char)*text < ' ' && *text != '\t') || *text == 0x7F)
            return false;
    return true;
}

bool parse_time(const char *text, int64_t *milliseconds)
{
    if (!text)
        return false;
    struct tm parts = {0};
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    double fraction = 0;
    if (rest && *rest == '.')
        fraction = strtod(rest, &rest);
    if (!text_equal(rest, "Z") || fraction > 1)
        return false;
    *milliseconds = timegm(&parts) * 1000 + (int64_t)(fraction * 1000 + 0.001);
    return true;
}

void make_lower_case(char *text)
{
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z')
            *text += 'a' - 'A';
}

int64_t json_weigh(const cJSON *value) /* NOLINT(misc-no-recursion): the parser bounds the depth */
{
    /* What a value takes besides its texts, and how often the server may hold each text. */
    enum { VALUE_COST = 128, COPIES = 2 };
    int64_t cost = 0;
    const cJSON *each;
    cJSON_ArrayForEach(each, value) {
        cost += VALUE_COST + json_weigh(each);
        if (each->string)
            cost += COPIES * (int64_t)strlen(each->string);
        if (each->valuestring)
            cost += COPIES * (int64_t)strlen(each->valuestring);
    }
    return cost;
}
