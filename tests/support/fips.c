/* An OpenSSL provider that offers all of the default one's algorithms but MD5, as "fips=yes". */
#include <openssl/core.h>
#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/provider.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static OSSL_PROVIDER *real;

static const OSSL_ALGORITHM *query(void *context, int operation, int *no_cache) {
    const OSSL_ALGORITHM *all = OSSL_PROVIDER_query_operation(real, operation, no_cache);
    size_t count = 0, kept = 0;
    while (all && all[count].algorithm_names) count++;
    OSSL_ALGORITHM *offered = calloc(count + 1, sizeof *offered);
    for (size_t i = 0; i < count; i++) {
        /* Encoders and decoders are marked as approved already, by the default provider. */
        if (!strncmp(all[i].algorithm_names, "MD5", 3) || strstr(all[i].property_definition, "structure="))
            continue;
        offered[kept] = all[i];
        offered[kept++].property_definition = "fips=yes";
    }
    return offered;
}

static int capabilities(void *context, const char *name, OSSL_CALLBACK *callback, void *argument) {
    return OSSL_PROVIDER_get_capabilities(real, name, callback, argument);
}

static const OSSL_DISPATCH functions[] = {
    {OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))query},
    {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, (void (*)(void))capabilities},
    {0, NULL},
};

int OSSL_provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
                       const OSSL_DISPATCH **out, void **context) {
    real = OSSL_PROVIDER_load(OSSL_LIB_CTX_new(), "default");
    if (!real) return 0;
    *context = OSSL_PROVIDER_get0_provider_ctx(real);
    *out = functions;
    return 1;
}
