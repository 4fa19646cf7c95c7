/* Arguments that several calls take. */
#include "base/base64.h"
#include "base/text.h"
#include "serve/http.h"

#include <sys/param.h>

enum { LARGEST_PAGE = 100 };

int read_variables(Arena *arena, const cJSON *object, Strings *env, SandboxError *error)
{
    if (object && !cJSON_IsObject(object) && !cJSON_IsNull(object))
        return cordon_fail(error, CORDON_E_INVALID, 0, "%s must be an object of strings", object->string);
    const cJSON *item;
    cJSON_ArrayForEach(item, object) {
        if (!cJSON_IsString(item) || !*item->string || strchr(item->string, '='))
            return cordon_fail(error, CORDON_E_INVALID, 0,
                               "the variable '%.400s' needs a name with no = in it, and a string as its value",
                               item->string);
        strings_add(arena, env, arena_format(arena, "%s=%s", item->string, item->valuestring));
    }
    return 0;
}

int call_variables(Call *call, const cJSON *object, Strings *env)
{
    SandboxError error;
    if (read_variables(&call->arena, object, env, &error) < 0)
        return refuse_error(call, &error);
    return 0;
}

int64_t call_timeout(Call *call, const char *name, int64_t fallback)
{
    const cJSON *given = json_member(call->json, name);
    int64_t most = call->server->max_lifetime_ms;
    double seconds = cJSON_GetNumberValue(given);
    if ((!given || cJSON_IsNull(given)) && fallback >= 0)
        return MIN(fallback * 1000, most);
    if (!(seconds >= 0))
        return refuse(call, 400, "`%s` must be a number of seconds, and not below 0", name);
    if (seconds * 1000 > (double)most)
        return refuse(call, 400, "`%s` cannot be greater than %g seconds, the server's --max-lifetime", name,
                      (double)most / 1000);
    return MAX((int64_t)(seconds * 1000), 1);
}

int call_page(Call *call, uint64_t *limit, uint64_t *token)
{
    const char *limit_text = call_query(call, "limit");
    const char *token_text = call_query(call, "nextToken");
    *limit = limit_text ? strtoull(limit_text, NULL, 10) : LARGEST_PAGE;
    *token = token_text ? strtoull(token_text, NULL, 10) : 0;
    if (!*limit || *limit > LARGEST_PAGE || (token_text && *token_text && !*token))
        return refuse(call, 400, "`limit` is from 1 to 100, and `nextToken` comes from the page before");
    return 0;
}

int call_check_user(Call *call)
{
    AUTO_BUFFER Buffer basic = {0};
    const char *name = call_query(call, "username");
    const char *authorization = call_header(call, "Authorization");
    const char *encoded = text_after(authorization ? authorization : "", "Basic ");
    if (encoded && !base64_decode(&basic, encoded))
        return refuse(call, 401, "the Authorization header is malformed");
    if (encoded)
        name = arena_bytes(&call->arena, buffer_text(&basic), strcspn(buffer_text(&basic), ":"));
    if (!name || !*name)
        return 0;
    call->home = box_home_of(call->box, name);
    if (call->home)
        return 0;
    SandboxError error;
    box_fail_user(call->box, name, &error);
    return refuse(call, 401, "%s", error.message);
}
