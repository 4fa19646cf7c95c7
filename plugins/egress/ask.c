/* Under `network.ask`: has a person decide about a host that no rule names, and offers to publish a server that starts
 * inside. */
#include "base/error.h"
#include "base/io.h"
#include "base/json-message.h"
#include "base/text.h"
#include "egress/egress.h"

#include <poll.h>
#include <stdio.h>

/* A server that asks for any free port gets one from here up. Tests do that, and nobody browses to them. */
enum { FIRST_EPHEMERAL_PORT = 32768 };
enum { LOOK_MS = 1000, MOST_OFFERS = 64, OTHER_PORTS = 20 };

typedef struct Offer {
    Egress *egress;
    uint32_t port;
    pthread_t thread;
} Offer;

static bool is_closing(const Egress *egress)
{
    return io_wait(egress->stop[0], POLLIN, clock_us()) != 0;
}

/* As after `cordon allow` or `cordon deny`. */
static int is_decided(void *context)
{
    const Connection *connection = context;
    SandboxDecision decision;
    connection_may_reach(connection, &(SandboxDestination){connection->to.name, .port = connection->to.port},
                         &decision);
    return !decision_asks(&decision) || is_closing(connection->egress);
}

int ask_about_host(Connection *connection)
{
    const SandboxSetup *setup = connection->egress->setup;
    const SandboxHost *to = &connection->to;
    char target[TARGET_SIZE];
    bool is_usual_port = to->port == 80 || to->port == 443;
    SandboxAsking asking = {.size = sizeof asking,
                            .kind = "host",
                            .subject = target_text(to->name, is_usual_port ? 0 : to->port, target),
                            .is_withdrawn = is_decided,
                            .context = connection};
    if (!setup->ask)
        return CORDON_ANSWER_NONE;
    return setup->ask(setup->ask_context, &asking);
}

/* The servers inside, but for the listeners that lead out. NULL if the backend cannot tell. */
static cJSON *find_servers(const Egress *egress)
{
    AUTO_FREE char *reply = NULL;
    if (egress->setup->control_inner(egress->setup, "listening", "{}", &reply, &(SandboxError){0}) < 0 || !reply)
        return NULL;
    return message_parse(reply, strlen(reply), NULL);
}

static bool has_listener(Egress *egress, uint32_t port)
{
    HOLD(&egress->listeners_lock);
    for (size_t i = 0; i < listeners_count(egress); i++)
        if (listener_at(egress, i)->to.port == port && host_is_local(listener_at(egress, i)->to.name))
            return true;
    return false;
}

static int is_offer_over(void *context)
{
    const Offer *offer = context;
    return is_closing(offer->egress) || has_listener(offer->egress, offer->port);
}

/* Another sandbox, or the user's own server, may have the same port here. */
static void publish(Egress *egress, uint32_t port)
{
    SandboxError error;
    char text[64];
    for (uint32_t outer = port; outer < port + OTHER_PORTS; outer++) {
        AUTO_FREE char *reply = NULL;
        snprintf(text, sizeof text, "{\"publish\": \"%u:%u\"}", outer, port);
        if (egress_control(&egress->backend, "ports", text, &reply, &error) >= 0) {
            snprintf(text, sizeof text, "http://127.0.0.1:%u", outer);
            report_event(egress, "publish", &(SandboxHost){"localhost", port}, "url", text, NULL);
            return;
        }
        if (error.os_error != EADDRINUSE)
            break;
    }
    report_denial(egress, "network", &(SandboxHost){"localhost", port}, error.message);
}

static void *make_offer(void *context)
{
    Offer *offer = context;
    const SandboxSetup *setup = offer->egress->setup;
    char port[12];
    snprintf(port, sizeof port, "%u", offer->port);
    SandboxAsking asking = {sizeof asking, "port", port, .is_withdrawn = is_offer_over, .context = offer};
    /* The browser is about to be sent there. */
    bool is_for_login = cordon_config_amount(setup->config, "agent.login_port") == offer->port;
    if (is_for_login || cordon_answer_is_yes(setup->ask(setup->ask_context, &asking)))
        publish(offer->egress, offer->port);
    return NULL;
}

/* Each port is offered once. */
static void offer_port(Egress *egress, Offer *offers, size_t *count, uint32_t port)
{
    for (size_t i = 0; i < *count; i++)
        if (offers[i].port == port)
            return;
    if (*count == MOST_OFFERS || port >= FIRST_EPHEMERAL_PORT || has_listener(egress, port))
        return;
    Offer *offer = &offers[*count];
    *offer = (Offer){.egress = egress, .port = port};
    if (thread_start(&offer->thread, make_offer, offer) == 0)
        (*count)++;
}

/* A server counts once it has been seen twice. */
static void *watch_servers(void *context)
{
    Egress *egress = context;
    Offer offers[MOST_OFFERS];
    size_t count = 0;
    AUTO_JSON cJSON *earlier = NULL;
    while (io_wait(egress->stop[0], POLLIN, deadline_after(LOOK_MS)) == 0) {
        cJSON *servers = find_servers(egress);
        const cJSON *port;
        cJSON_ArrayForEach(port, json_member(servers, "ports"))
            if (json_find(json_member(earlier, "ports"), port))
                offer_port(egress, offers, &count, (uint32_t)port->valueint);
        cJSON_Delete(earlier);
        earlier = servers;
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(offers[i].thread, NULL);
    return NULL;
}

void offers_start(Egress *egress)
{
    const SandboxSetup *setup = egress->setup;
    if (egress->asks && setup->ask && inside_is_reachable(setup->facts))
        egress->makes_offers = thread_start(&egress->offer_thread, watch_servers, egress) == 0;
}

void offers_stop(Egress *egress)
{
    if (egress->makes_offers)
        pthread_join(egress->offer_thread, NULL);
    egress->makes_offers = false;
}
