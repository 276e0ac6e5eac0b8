/* Mbed TLS 3.6, with its defaults, tickets and a session cache.
 *
 *     mbedtls client PORT CA CERT KEY CONNECTIONS
 *     mbedtls server PORT CA CERT KEY
 *
 * The server takes one client at a time, and refuses a certificate that it does not trust.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mbedtls/error.h>
#include <mbedtls/net_sockets.h>
#include <mbedtls/psa_util.h>
#include <mbedtls/ssl.h>
#include <mbedtls/ssl_cache.h>
#include <mbedtls/ssl_ticket.h>

#define RANDOM mbedtls_psa_get_random, MBEDTLS_PSA_RANDOM_STATE

static mbedtls_ssl_config config;
static unsigned char data[16384];

static int report(int status) {
    char text[200];
    if (status < 0) {
        mbedtls_strerror(status, text, sizeof text);
        fprintf(stderr, "error -0x%04x: %s\n", -status, text);
    }
    return status;
}

static void must(int status) {
    if (report(status) < 0) exit(1);
}

static void attach(mbedtls_ssl_context *tls, mbedtls_net_context *net) {
    setsockopt(net->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    mbedtls_ssl_init(tls);
    must(mbedtls_ssl_setup(tls, &config));
    mbedtls_ssl_set_bio(tls, net, mbedtls_net_send, mbedtls_net_recv, NULL);
}

/* The library returns 0 for an empty record, and also at the end of the stream. */
static int receive(mbedtls_ssl_context *tls, mbedtls_net_context *net) {
    for (;;) {
        int size = mbedtls_ssl_read(tls, data, sizeof data);
        if (size == 0 && recv(net->fd, data, 1, MSG_PEEK) <= 0) return MBEDTLS_ERR_SSL_CONN_EOF;
        if (size && size != MBEDTLS_ERR_SSL_WANT_READ &&
            size != MBEDTLS_ERR_SSL_RECEIVED_NEW_SESSION_TICKET)
            return size;
    }
}

static int shake_hands(mbedtls_ssl_context *tls) {
    int status;
    while ((status = mbedtls_ssl_handshake(tls)) == MBEDTLS_ERR_SSL_WANT_READ) continue;
    return status;
}

static void client(const char *port, int connections) {
    mbedtls_ssl_session session;
    int has_session = 0;
    mbedtls_ssl_session_init(&session);
    mbedtls_ssl_conf_tls13_enable_signal_new_session_tickets(&config, 1);
    while (connections--) {
        mbedtls_net_context net;
        mbedtls_ssl_context tls;
        must(mbedtls_net_connect(&net, "127.0.0.1", port, MBEDTLS_NET_PROTO_TCP));
        attach(&tls, &net);
        must(mbedtls_ssl_set_hostname(&tls, "localhost"));
        if (has_session) must(mbedtls_ssl_set_session(&tls, &session));
        must(shake_hands(&tls));
        must(mbedtls_ssl_write(&tls, (const unsigned char *)"hello\n", 6));
        must(receive(&tls, &net));
        has_session = has_session || mbedtls_ssl_get_session(&tls, &session) == 0;
        mbedtls_ssl_close_notify(&tls);
        mbedtls_ssl_free(&tls);
        mbedtls_net_free(&net);
    }
}

static int echo(mbedtls_ssl_context *tls, mbedtls_net_context *net) {
    int status = shake_hands(tls);
    if (status < 0) return status;
    if (mbedtls_ssl_get_peer_cert(tls) && mbedtls_ssl_get_verify_result(tls)) {
        mbedtls_ssl_send_alert_message(tls, MBEDTLS_SSL_ALERT_LEVEL_FATAL,
                                       MBEDTLS_SSL_ALERT_MSG_BAD_CERT);
        return MBEDTLS_ERR_X509_CERT_VERIFY_FAILED;
    }
    while ((status = receive(tls, net)) > 0)
        if ((status = mbedtls_ssl_write(tls, data, status)) < 0) break;
    return status == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY ? mbedtls_ssl_close_notify(tls) : status;
}

static void server(const char *port) {
    mbedtls_net_context listener, net;
    mbedtls_ssl_cache_context cache;
    mbedtls_ssl_ticket_context tickets;
    mbedtls_ssl_cache_init(&cache);
    mbedtls_ssl_conf_session_cache(&config, &cache, mbedtls_ssl_cache_get, mbedtls_ssl_cache_set);
    mbedtls_ssl_ticket_init(&tickets);
    must(mbedtls_ssl_ticket_setup(&tickets, RANDOM, MBEDTLS_CIPHER_AES_128_GCM, 3600));
    mbedtls_ssl_conf_session_tickets_cb(&config, mbedtls_ssl_ticket_write, mbedtls_ssl_ticket_parse,
                                        &tickets);
    mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_OPTIONAL);
    must(mbedtls_net_bind(&listener, "127.0.0.1", port, MBEDTLS_NET_PROTO_TCP));
    for (;;) {
        mbedtls_ssl_context tls;
        if (report(mbedtls_net_accept(&listener, &net, NULL, 0, NULL)) < 0) continue;
        attach(&tls, &net);
        report(echo(&tls, &net));
        mbedtls_ssl_free(&tls);
        mbedtls_net_free(&net);
    }
}

int main(int count, char **words) {
    static mbedtls_x509_crt ca, certificate;
    static mbedtls_pk_context key;
    static const char *protocols[] = {"http/1.1", NULL};
    int is_client = count == 7 && strcmp(words[1], "client") == 0;
    if (count < 6) return 2;
    signal(SIGPIPE, SIG_IGN);
    must(psa_crypto_init());
    must(mbedtls_x509_crt_parse_file(&ca, words[3]));
    must(mbedtls_x509_crt_parse_file(&certificate, words[4]));
    must(mbedtls_pk_parse_keyfile(&key, words[5], NULL, RANDOM));
    mbedtls_ssl_config_init(&config);
    must(mbedtls_ssl_config_defaults(&config, is_client ? MBEDTLS_SSL_IS_CLIENT : MBEDTLS_SSL_IS_SERVER,
                                     MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT));
    mbedtls_ssl_conf_rng(&config, RANDOM);
    mbedtls_ssl_conf_ca_chain(&config, &ca, NULL);
    must(mbedtls_ssl_conf_own_cert(&config, &certificate, &key));
    must(mbedtls_ssl_conf_alpn_protocols(&config, protocols));
    if (is_client)
        client(words[2], atoi(words[6]));
    else
        server(words[2]);
    return 0;
}
