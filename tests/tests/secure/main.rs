//! TLS and SASL against one real broker that has a listener for each kind.

mod accepted;
mod acls;
mod broker;
mod kerberos;
mod oidc;
mod refused;
mod sessions;
mod stage;
mod throttling;
mod tokens;
