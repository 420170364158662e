//! OpenSSL's certificate callback, which the `openssl` crate lacks.

use std::ffi::{c_int, c_void};
use std::ptr;

use openssl::ssl::SslContextBuilder;
use openssl_sys::{
    OPENSSL_STACK, OPENSSL_sk_num, OPENSSL_sk_value, SSL, SSL_CTX, SSL_CTX_get_extra_chain_certs,
    SSL_get_SSL_CTX, SSL_get_certificate, X509_NAME_cmp, X509_get_issuer_name,
};

type CertificateCallback = unsafe extern "C" fn(*mut SSL, *mut c_void) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_cert_cb(context: *mut SSL_CTX, callback: CertificateCallback, data: *mut c_void);
    fn SSL_get_client_CA_list(ssl: *const SSL) -> *mut OPENSSL_STACK;
    fn SSL_certs_clear(ssl: *mut SSL);
}

/// Sends no client certificate to a broker that lists its authorities and has none of the chain's issuers,
/// as librdkafka and Java do. A listener with `ssl.client.auth=requested` would reject the certificate.
pub(in crate::kafka) fn withhold_unaccepted_certificate(context: &mut SslContextBuilder) {
    // SAFETY: the context is live, and the callback uses no data.
    unsafe { SSL_CTX_set_cert_cb(context.as_ptr(), select_certificate, ptr::null_mut()) };
}

unsafe extern "C" fn select_certificate(ssl: *mut SSL, _: *mut c_void) -> c_int {
    // SAFETY: OpenSSL passes a live session, which owns or references everything that the getters return.
    // The chain holds certificates and the list holds names. Neither is used after `SSL_certs_clear`.
    unsafe {
        let certificate = SSL_get_certificate(ssl);
        let authorities = get_elements(SSL_get_client_CA_list(ssl));
        if certificate.is_null() || authorities.is_empty() {
            return 1;
        }
        let mut chain = ptr::null_mut();
        SSL_CTX_get_extra_chain_certs(SSL_get_SSL_CTX(ssl), &mut chain);
        let mut certificates = get_elements(chain.cast());
        certificates.push(certificate.cast());
        let is_accepted = certificates.into_iter().any(|certificate| {
            let issuer = X509_get_issuer_name(certificate.cast());
            (authorities.iter()).any(|name| X509_NAME_cmp(name.cast(), issuer) == 0)
        });
        if !is_accepted {
            SSL_certs_clear(ssl);
        }
    }
    1
}

/// # Safety
///
/// `stack` must be null or live.
unsafe fn get_elements(stack: *const OPENSSL_STACK) -> Vec<*mut c_void> {
    // SAFETY: the length of a null stack is -1, and each index is below the length.
    unsafe {
        Vec::from_iter((0..OPENSSL_sk_num(stack)).map(|index| OPENSSL_sk_value(stack, index)))
    }
}
