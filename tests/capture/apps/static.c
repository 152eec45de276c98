/* Gets https://HOST/ and prints the response. Linked statically, no preloaded library reaches it.
 */
#include <openssl/ssl.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_default_verify_paths(context);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    BIO *connection = BIO_new_ssl_connect(context);
    SSL *ssl;
    BIO_get_ssl(connection, &ssl);
    SSL_set_tlsext_host_name(ssl, argv[1]);
    SSL_set1_host(ssl, argv[1]);
    BIO_set_conn_hostname(connection, argv[1]);
    BIO_set_conn_port(connection, "443");
    if (BIO_printf(connection, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]) <= 0)
        return 1;
    char bytes[1024];
    for (int len; (len = BIO_read(connection, bytes, sizeof(bytes))) > 0;)
        printf("%.*s", len, bytes);
    return 0;
}
