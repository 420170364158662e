//! A SASL error that does not reject the credentials, such as a connection rate limit, is retried.

use anyhow::Result;
use highmark::{Kafka, Sasl};
use highmark_tests::{Proxy, RequestFilter, ResponseFault, wait_until};
use kafka_protocol::messages::ApiKey;

use crate::broker::{SECRET, USER, broker};
use crate::stage::Stage;

#[test]
fn transient_sasl_errors_are_retried_by_the_pool_and_the_replay() -> Result<()> {
    for message in ["[a1b2]: Too many connects", "[a1b2]: Internal error"] {
        let proxy = Proxy::start_for_listener(&broker().cluster.listener("BARE")?)?;
        let inject_errors = |request_count| {
            let filter = RequestFilter::Api(ApiKey::SaslAuthenticate);
            proxy.inject_fault(filter, ResponseFault::SaslError(message), request_count);
        };
        inject_errors(usize::MAX);
        let stage =
            Stage::start(Kafka::new(proxy.bootstrap(), "").sasl(Sasl::plain(USER, SECRET)))?;
        // More than the pool has clients, so the group member's connection is among them.
        wait_until("repeated SASL errors", || {
            Ok(proxy.injected_fault_count() >= 10)
        })?;
        proxy.clear_injected_faults();
        stage.exchange()?;

        inject_errors(2);
        assert_eq!(stage.replay()?, 1);
        stage.stop()?;
    }
    Ok(())
}
