/* One DTLS 1.2 connection of Mbed TLS with connection ids: mbedtls_cid client|server PORT
 *
 * The client sends a line and the server echoes it. They share the PSK "key", named "id".
 */
#include <mbedtls/net_sockets.h>
#include <mbedtls/ssl.h>
#include <mbedtls/timing.h>
#include <netinet/in.h>
#include <psa/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) \
    if ((code = (call)) < 0) return printf("%s: -0x%x\n", #call, -code), 1

static int fill(void *unused, unsigned char *out, size_t size) {
    return psa_generate_random(out, size);
}

int main(int count, char **words) {
    int code, is_client = !strcmp(words[1], "client"), uses_ids;
    unsigned char line[100] = "hello\n", theirs[MBEDTLS_SSL_CID_OUT_LEN_MAX];
    size_t size;
    mbedtls_net_context net, listener;
    mbedtls_ssl_context ssl;
    mbedtls_ssl_config config;
    mbedtls_timing_delay_context timer;

    setbuf(stdout, NULL);
    psa_crypto_init();
    mbedtls_ssl_init(&ssl);
    mbedtls_ssl_config_init(&config);
    MUST(mbedtls_ssl_config_defaults(&config, !is_client, MBEDTLS_SSL_TRANSPORT_DATAGRAM, 0));
    mbedtls_ssl_conf_rng(&config, fill, NULL);
    mbedtls_ssl_conf_dtls_cookies(&config, NULL, NULL, NULL);
    mbedtls_ssl_conf_read_timeout(&config, 10000);
    MUST(mbedtls_ssl_conf_psk(&config, (void *)"key", 3, (void *)"id", 2));
    MUST(mbedtls_ssl_conf_cid(&config, 3, MBEDTLS_SSL_UNEXPECTED_CID_FAIL));
    MUST(mbedtls_ssl_setup(&ssl, &config));
    MUST(mbedtls_ssl_set_cid(&ssl, MBEDTLS_SSL_CID_ENABLED, (void *)"abc", 3));
    if (is_client) {
        MUST(mbedtls_net_connect(&net, "127.0.0.1", words[2], MBEDTLS_NET_PROTO_UDP));
    } else {
        struct sockaddr_in address;
        socklen_t length = sizeof address;
        MUST(mbedtls_net_bind(&listener, "127.0.0.1", words[2], MBEDTLS_NET_PROTO_UDP));
        getsockname(listener.fd, (struct sockaddr *)&address, &length);
        printf("listening on %d\n", ntohs(address.sin_port));
        MUST(mbedtls_net_accept(&listener, &net, NULL, 0, NULL));
    }
    mbedtls_ssl_set_bio(&ssl, &net, mbedtls_net_send, NULL, mbedtls_net_recv_timeout);
    mbedtls_ssl_set_timer_cb(&ssl, &timer, mbedtls_timing_set_delay, mbedtls_timing_get_delay);
    MUST(mbedtls_ssl_handshake(&ssl));
    MUST(mbedtls_ssl_get_peer_cid(&ssl, &uses_ids, theirs, &size));
    printf("the peer's id is %.*s\n", uses_ids ? (int)size : 0, theirs);
    if (is_client) MUST(mbedtls_ssl_write(&ssl, line, 6));
    MUST(mbedtls_ssl_read(&ssl, line, sizeof line));
    if (!is_client) MUST(mbedtls_ssl_write(&ssl, line, code));
    MUST(mbedtls_ssl_close_notify(&ssl));
    return 0;
}
