/* Offline tests for Mbed TLS 2.28 or 3.6, from a run that `tlsreplay check --seed --save` wrote.
 * Copy this file, and change `configure` to suit your build.
 *
 *     cc replay.c -o replay -lmbedtls -lmbedx509 -lmbedcrypto
 *
 *     replay client PORT CA CERT KEY CONNECTIONS      be the live peer for `check client`
 *     replay server PORT CA CERT KEY                  be the live peer for `check server`
 *     replay FOLDER                                   replay a saved run, with no socket
 *     replay file client|server FILE CA CERT KEY      replay one transcript, and print the answer
 *
 * Live and offline it runs the same code with the same randomness and clock, so the library has to
 * send the same bytes. That makes every key public: never use this for real traffic.
 */
#define _DEFAULT_SOURCE
#define MBEDTLS_ALLOW_PRIVATE_ACCESS /* to replace the sources of entropy */

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <mbedtls/entropy.h>
#include <mbedtls/error.h>
#include <mbedtls/net_sockets.h>
#include <mbedtls/psa_util.h>
#include <mbedtls/ssl.h>
#include <mbedtls/ssl_ticket.h>
#include <mbedtls/version.h>
#include <psa/crypto.h>

#define RANDOM mbedtls_psa_get_random, MBEDTLS_PSA_RANDOM_STATE
#define NOW 1893456000 /* 2030-01-01. Seeded certificates are valid from 2020 to 2120. */

static void give_up(const char *subject, const char *reason) {
    fprintf(stderr, "replay: %s: %s\n", subject, reason);
    exit(2);
}

static const char *error_text(int status) {
    static char text[200];
    mbedtls_strerror(status, text, sizeof text);
    return text;
}

static void require(int status, const char *subject) {
    if (status != 0) give_up(subject, error_text(status));
}

/* A fixed clock and fixed randomness. These two functions take the place of the C library's. */

time_t time(time_t *out) {
    if (out) *out = NOW;
    return NOW;
}

int clock_gettime(clockid_t clock, struct timespec *out) {
    (void)clock;
    *out = (struct timespec){.tv_sec = NOW};
    return 0;
}

static int zeros(void *unused, unsigned char *out, size_t size, size_t *written) {
    (void)unused;
    memset(out, 0, *written = size);
    return 0;
}

static void init_fixed_entropy(mbedtls_entropy_context *entropy) {
    mbedtls_entropy_init(entropy);
    entropy->source_count = 0;
    mbedtls_entropy_add_source(entropy, zeros, NULL, 32, MBEDTLS_ENTROPY_SOURCE_STRONG);
}

/* The library exports this for tests, but declares it in no installed header. */
psa_status_t mbedtls_psa_crypto_configure_entropy_sources(void (*)(mbedtls_entropy_context *),
                                                          void (*)(mbedtls_entropy_context *));

/* The library under test. Each scenario has a new one, so that none depends on an earlier one. */

typedef struct {
    int is_server;
    const char *ca, *cert, *key;
} Settings;

typedef struct {
    mbedtls_ssl_config config;
    mbedtls_x509_crt ca, cert;
    mbedtls_pk_context key;
    mbedtls_ssl_ticket_context tickets;
    mbedtls_ssl_session session; /* for a client to resume */
    int has_session;
} Library;

static void configure(Library *library, const Settings *settings) {
    static const char *protocols[] = {"http/1.1", NULL};
    mbedtls_ssl_config *config = &library->config;
    int endpoint = settings->is_server ? MBEDTLS_SSL_IS_SERVER : MBEDTLS_SSL_IS_CLIENT;

    require(mbedtls_ssl_config_defaults(config, endpoint, MBEDTLS_SSL_TRANSPORT_STREAM,
                                        MBEDTLS_SSL_PRESET_DEFAULT), "the defaults");
    mbedtls_ssl_conf_rng(config, RANDOM);
    mbedtls_ssl_conf_authmode(config, MBEDTLS_SSL_VERIFY_REQUIRED);
    mbedtls_ssl_conf_ca_chain(config, &library->ca, NULL);
    require(mbedtls_ssl_conf_own_cert(config, &library->cert, &library->key), settings->cert);
    require(mbedtls_ssl_conf_alpn_protocols(config, protocols), "ALPN");
#ifdef MBEDTLS_SSL_TLS1_3_SIGNAL_NEW_SESSION_TICKETS_ENABLED
    mbedtls_ssl_conf_tls13_enable_signal_new_session_tickets(config, 1);
#endif
    if (settings->is_server) { /* The key of the tickets is fixed, so a server needs no cache. */
        require(mbedtls_ssl_ticket_setup(&library->tickets, RANDOM, MBEDTLS_CIPHER_AES_256_GCM,
                                         86400), "tickets");
        mbedtls_ssl_conf_session_tickets_cb(config, mbedtls_ssl_ticket_write,
                                            mbedtls_ssl_ticket_parse, &library->tickets);
    }
}

static void start(Library *library, const Settings *settings) {
    mbedtls_psa_crypto_configure_entropy_sources(init_fixed_entropy, mbedtls_entropy_free);
    require(psa_crypto_init(), "psa_crypto_init");
    mbedtls_ssl_config_init(&library->config);
    mbedtls_x509_crt_init(&library->ca);
    mbedtls_x509_crt_init(&library->cert);
    mbedtls_pk_init(&library->key);
    mbedtls_ssl_ticket_init(&library->tickets);
    mbedtls_ssl_session_init(&library->session);
    library->has_session = 0;
    require(mbedtls_x509_crt_parse_file(&library->ca, settings->ca), settings->ca);
    require(mbedtls_x509_crt_parse_file(&library->cert, settings->cert), settings->cert);
#if MBEDTLS_VERSION_MAJOR >= 3
    require(mbedtls_pk_parse_keyfile(&library->key, settings->key, NULL, RANDOM), settings->key);
#else
    require(mbedtls_pk_parse_keyfile(&library->key, settings->key, NULL), settings->key);
#endif
    configure(library, settings);
}

static void stop(Library *library) {
    mbedtls_ssl_session_free(&library->session);
    mbedtls_ssl_ticket_free(&library->tickets);
    mbedtls_pk_free(&library->key);
    mbedtls_x509_crt_free(&library->cert);
    mbedtls_x509_crt_free(&library->ca);
    mbedtls_ssl_config_free(&library->config);
    mbedtls_psa_crypto_free();
}

/* What a connection runs over: a socket, or the two streams of a transcript. */

typedef struct {
    unsigned char *bytes;
    size_t size, position;
} Stream;

typedef struct {
    mbedtls_net_context *socket;
    Stream input, expected;
    int differs; /* the library has sent something else than the expected byte at its position */
} Wire;

static int wire_send(void *context, const unsigned char *data, size_t size) {
    Wire *wire = context;
    Stream *expected = &wire->expected;
    /* A write never fails, or the library's bytes would depend on when the other side closes. */
    for (size_t sent = 0; wire->socket && sent < size;) {
        int count = mbedtls_net_send(wire->socket, data + sent, size - sent);
        sent = count > 0 ? sent + count : size;
    }
    for (size_t i = 0; !wire->socket && !wire->differs && i < size; i++) {
        if (expected->position < expected->size && expected->bytes[expected->position] == data[i])
            expected->position++;
        else
            wire->differs = 1;
    }
    return (int)size;
}

static int wire_receive(void *context, unsigned char *data, size_t size) {
    Wire *wire = context;
    Stream *input = &wire->input;
    int count = 0;
    if (wire->socket) {
        count = mbedtls_net_recv(wire->socket, data, size);
    } else if (input->position < input->size) {
        count = (int)(size < input->size - input->position ? size : input->size - input->position);
        memcpy(data, input->bytes + input->position, count);
        input->position += count;
    }
    return count > 0 ? count : MBEDTLS_ERR_NET_CONN_RESET;
}

/* One connection: a client says hello and reads the answer, and a server echoes to the end.
 * Returns 0, or the error with which the library refused. */
static int converse(Library *library, int is_server, Wire *wire) {
    unsigned char data[16384];
    mbedtls_ssl_context ssl;
    int status, has_data = 0;

    mbedtls_ssl_init(&ssl);
    require(mbedtls_ssl_setup(&ssl, &library->config), "mbedtls_ssl_setup");
    mbedtls_ssl_set_bio(&ssl, wire, wire_send, wire_receive, NULL);
    if (!is_server) require(mbedtls_ssl_set_hostname(&ssl, "localhost"), "localhost");
    if (library->has_session) mbedtls_ssl_set_session(&ssl, &library->session);

    while ((status = mbedtls_ssl_handshake(&ssl)) == MBEDTLS_ERR_SSL_WANT_READ) {}
    if (status == 0 && !is_server)
        status = mbedtls_ssl_write(&ssl, (const unsigned char *)"hello\n", 6);
    while (status >= 0 && (is_server || !has_data)) {
        status = mbedtls_ssl_read(&ssl, data, sizeof data);
        has_data |= status > 0;
        if (status > 0 && is_server) status = mbedtls_ssl_write(&ssl, data, status);
        if (status == MBEDTLS_ERR_SSL_WANT_READ) status = 0;
#ifdef MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET
        if (status == MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET) status = 0;
#endif
    }
    if (status > 0 || status == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY) {
        if (!is_server && !library->has_session)
            library->has_session = mbedtls_ssl_get_session(&ssl, &library->session) == 0;
        mbedtls_ssl_close_notify(&ssl);
        if (has_data) status = 0;
    }
    mbedtls_ssl_free(&ssl);
    return status;
}

/* Live, for `tlsreplay check` */

static int converse_live(Library *library, int is_server, mbedtls_net_context *socket) {
    Wire wire = {.socket = socket};
    setsockopt(socket->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int status = converse(library, is_server, &wire);
    /* To close with bytes unread would reset the connection, and could lose our alert. */
    shutdown(socket->fd, SHUT_WR);
    for (unsigned char rest[4096]; mbedtls_net_recv(socket, rest, sizeof rest) > 0;) {}
    close(socket->fd);
    if (status) fprintf(stderr, "%s\n", error_text(status));
    return status;
}

static int run_client(const Settings *settings, const char *port, int connections) {
    mbedtls_net_context socket;
    Library library;
    int status = 0;
    start(&library, settings);
    for (int i = 0; i < connections && status == 0; i++) {
        require(mbedtls_net_connect(&socket, "127.0.0.1", port, MBEDTLS_NET_PROTO_TCP), port);
        status = converse_live(&library, 0, &socket);
    }
    stop(&library);
    return status != 0;
}

static int run_server(const Settings *settings, const char *port) {
    mbedtls_net_context listener, socket;
    Library library;
    require(mbedtls_net_bind(&listener, "127.0.0.1", port, MBEDTLS_NET_PROTO_TCP), port);
    while (mbedtls_net_accept(&listener, &socket, NULL, 0, NULL) == 0) {
        start(&library, settings);
        converse_live(&library, 1, &socket);
        stop(&library);
    }
    return 2;
}

/* Offline */

static void read_transcript(const char *path, Stream *client, Stream *server) {
    FILE *file = fopen(path, "r");
    Stream *sender = NULL;
    char line[256];
    if (!file) give_up(path, "it cannot be opened");
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, ">>> Flow", 8) == 0) {
            sender = strstr(line, "(client to server)") ? client : server;
            continue;
        }
        /* A row is an offset, up to 16 bytes in hex, and the same as text between bars. */
        char *next = line + 8, *end = NULL, *bar = strchr(line, '|');
        if (!sender || !bar || bar < next) give_up(path, "a line is neither a header nor a row");
        if (!(sender->bytes = realloc(sender->bytes, sender->size + sizeof line)))
            give_up(path, "out of memory");
        for (long byte; byte = strtol(next, &end, 16), end != next; next = end)
            sender->bytes[sender->size++] = (unsigned char)byte;
    }
    fclose(file);
    if (!sender) give_up(path, "it has no flows");
}

typedef struct {
    int status;      /* as from `converse` */
    long difference; /* the offset of the first byte that the library sent otherwise, or -1 */
} Replayed;

static Replayed replay_file(Library *library, int is_server, const char *path) {
    Wire wire = {0};
    read_transcript(path, is_server ? &wire.input : &wire.expected,
                    is_server ? &wire.expected : &wire.input);
    int status = converse(library, is_server, &wire);
    int is_same = !wire.differs && wire.expected.position == wire.expected.size;
    free(wire.input.bytes);
    free(wire.expected.bytes);
    return (Replayed){status, is_same ? -1 : (long)wire.expected.position};
}

static void print_replayed(Replayed replayed) {
    if (replayed.status) printf("refused (%s)", error_text(replayed.status));
    else printf("accepted");
    if (replayed.difference < 0) puts(", with the recorded bytes");
    else printf(", and its bytes differ from offset %ld\n", replayed.difference);
}

/* A string of a line of the index, which has no escapes in those that are read here. */
typedef struct {
    char text[256];
} Field;

static Field field(const char *line, const char *name) {
    Field value = {""};
    char key[64];
    snprintf(key, sizeof key, "\"%s\":", name);
    const char *found = strstr(line, key);
    if (!found) give_up("a line of index.jsonl lacks a field", name);
    sscanf(found + strlen(key), " \"%255[^\"]", value.text); /* null leaves it empty */
    return value;
}

typedef enum { RIGHT, KNOWN, FAILED } Verdict;

static Verdict replay_scenario(const char *line) {
    Field name = field(line, "scenario"), first = field(line, "first");
    Field ca = field(line, "ca"), cert = field(line, "cert"), key = field(line, "key");
    Field expect = field(line, "expect"), result = field(line, "result");
    Settings settings = {!strcmp(field(line, "side").text, "server"), ca.text, cert.text, key.text};
    Library library;

    if (strcmp(field(line, "transport").text, "tls")) give_up(name.text, "only TLS is replayed");
    start(&library, &settings);
    Replayed replayed = {0, -1};
    if (*first.text) replayed = replay_file(&library, settings.is_server, first.text);
    if (*first.text && settings.is_server) {
        stop(&library);
        start(&library, &settings);
    }
    if (replayed.difference < 0)
        replayed = replay_file(&library, settings.is_server, field(line, "file").text);
    stop(&library);

    /* The same bytes hold the same alert, which `check` has judged in `result`. */
    int was_right = !strcmp(result.text, "pass");
    int is_expected = !strcmp(expect.text, replayed.status ? "refused" : "accepted");
    if (replayed.difference >= 0 || (was_right && !is_expected)) {
        printf("FAIL %s: expected %s; it ", name.text, expect.text);
        print_replayed(replayed);
        return FAILED;
    }
    if (!was_right) printf("known %s: %s\n", name.text, result.text);
    return was_right ? RIGHT : KNOWN;
}

static int replay_folder(const char *folder) {
    int counts[3] = {0}, total = 0;
    char line[8192];
    FILE *index = chdir(folder) == 0 ? fopen("index.jsonl", "r") : NULL;
    if (!index) give_up(folder, "it has no index.jsonl");
    for (; fgets(line, sizeof line, index); total++) counts[replay_scenario(line)]++;
    fclose(index);
    if (total == 0) give_up(folder, "its index.jsonl is empty");
    printf("%d scenarios replayed: %d right, %d with a known fault, %d failed\n", total,
           counts[RIGHT], counts[KNOWN], counts[FAILED]);
    return counts[FAILED] != 0;
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    if (argc == 2) return replay_folder(argv[1]);
    if (argc == 7 && !strcmp(argv[1], "client"))
        return run_client(&(Settings){0, argv[3], argv[4], argv[5]}, argv[2], atoi(argv[6]));
    if (argc == 6 && !strcmp(argv[1], "server"))
        return run_server(&(Settings){1, argv[3], argv[4], argv[5]}, argv[2]);
    if (argc == 7 && !strcmp(argv[1], "file")) {
        Settings settings = {!strcmp(argv[2], "server"), argv[4], argv[5], argv[6]};
        Library library;
        start(&library, &settings);
        Replayed replayed = replay_file(&library, settings.is_server, argv[3]);
        stop(&library);
        print_replayed(replayed);
        return replayed.difference >= 0;
    }
    give_up("usage", "replay FOLDER | client PORT CA CERT KEY CONNECTIONS | server PORT CA CERT KEY"
                     " | file client|server FILE CA CERT KEY");
}
