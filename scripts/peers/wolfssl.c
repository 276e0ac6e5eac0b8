/* wolfSSL, with the defaults of its build, and with tickets and ALPN if that has them.
 *
 *     wolfssl client PORT CA CERT KEY CONNECTIONS
 *     wolfssl server PORT CA CERT KEY
 *
 * The server takes one client at a time, and refuses a certificate that it does not trust.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <wolfssl/options.h>
#include <wolfssl/ssl.h>

static WOLFSSL_CTX *context;
static struct sockaddr_in address = {.sin_family = AF_INET};
static char data[16384];

static void must(int is_done, const char *what) {
    if (is_done) return;
    fprintf(stderr, "error: cannot %s\n", what);
    exit(2);
}

/* Whether a call has succeeded. If not, it prints why. */
static int succeeded(WOLFSSL *tls, int status) {
    int error = wolfSSL_get_error(tls, status);
    if (status <= 0) fprintf(stderr, "error %d: %s\n", error, wolfSSL_ERR_reason_error_string(error));
    return status > 0;
}

static WOLFSSL *attach(int descriptor) {
    WOLFSSL *tls = wolfSSL_new(context);
    must(tls != NULL, "make a connection");
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    wolfSSL_set_fd(tls, descriptor);
#ifdef HAVE_ALPN
    wolfSSL_UseALPN(tls, "http/1.1", 8, WOLFSSL_ALPN_FAILED_ON_MISMATCH);
#endif
    return tls;
}

static int client(int connections) {
    WOLFSSL_SESSION *session = NULL;
    while (connections--) {
        int descriptor = socket(AF_INET, SOCK_STREAM, 0);
        must(connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0, "connect");
        WOLFSSL *tls = attach(descriptor);
        wolfSSL_UseSNI(tls, WOLFSSL_SNI_HOST_NAME, "localhost", 9);
        wolfSSL_check_domain_name(tls, "localhost");
#ifdef HAVE_SESSION_TICKET
        wolfSSL_UseSessionTicket(tls);
#endif
        if (session) wolfSSL_set_session(tls, session);
        if (!succeeded(tls, wolfSSL_connect(tls)) || !succeeded(tls, wolfSSL_write(tls, "hello\n", 6)) ||
            !succeeded(tls, wolfSSL_read(tls, data, sizeof data)))
            return 1;
        session = wolfSSL_get1_session(tls);
        wolfSSL_shutdown(tls);
        wolfSSL_free(tls);
        close(descriptor);
    }
    return 0;
}

static void echo(WOLFSSL *tls) {
    int size;
    if (!succeeded(tls, wolfSSL_accept(tls))) return;
    while ((size = wolfSSL_read(tls, data, sizeof data)) > 0) wolfSSL_write(tls, data, size);
    if (wolfSSL_get_error(tls, size) == WOLFSSL_ERROR_ZERO_RETURN)
        wolfSSL_shutdown(tls);
    else
        succeeded(tls, size);
}

static int server(void) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    must(bind(listener, (struct sockaddr *)&address, sizeof address) == 0, "bind");
    must(listen(listener, 16) == 0, "listen");
    for (int descriptor; (descriptor = accept(listener, NULL, NULL)) >= 0; close(descriptor)) {
        WOLFSSL *tls = attach(descriptor);
        echo(tls);
        wolfSSL_free(tls);
    }
    return 1;
}

int main(int count, char **words) {
    int is_client = count == 7 && strcmp(words[1], "client") == 0;
    if (count < 6) return 2;
    signal(SIGPIPE, SIG_IGN);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(atoi(words[2]));
    wolfSSL_Init();
    context = wolfSSL_CTX_new(is_client ? wolfSSLv23_client_method() : wolfSSLv23_server_method());
    must(wolfSSL_CTX_load_verify_locations(context, words[3], NULL) == 1, "load the CA");
    must(wolfSSL_CTX_use_certificate_chain_file(context, words[4]) == 1, "load the certificate");
    must(wolfSSL_CTX_use_PrivateKey_file(context, words[5], WOLFSSL_FILETYPE_PEM) == 1, "load the key");
    wolfSSL_CTX_set_verify(context, WOLFSSL_VERIFY_PEER, NULL);
    return is_client ? client(atoi(words[6])) : server();
}
