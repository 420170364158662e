//! The property names to suggest for a misspelt one. librdkafka, which cannot list its own, is still
//! the judge of which exist.

use super::java;
use crate::vocabulary::nearest::nearest;

const NAMES: &str = "
    acks allow.auto.create.topics api.version.request.timeout.ms auto.offset.reset batch.num.messages
    batch.size bootstrap.servers broker.address.family broker.address.ttl check.crcs client.dns.lookup
    client.id client.rack compression.level compression.type connections.max.idle.ms
    coordinator.query.interval.ms debug delivery.timeout.ms enable.auto.commit enable.auto.offset.store
    enable.idempotence enable.metrics.push enable.partition.eof enable.ssl.certificate.verification
    fetch.error.backoff.ms fetch.max.bytes fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms
    group.id group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms
    isolation.level linger.ms log.connection.close max.partition.fetch.bytes max.poll.interval.ms
    message.max.bytes message.timeout.ms metadata.max.age.ms metadata.recovery.strategy
    partition.assignment.strategy partitioner retries queued.max.messages.kbytes queued.min.messages
    receive.message.max.bytes reconnect.backoff.max.ms reconnect.backoff.ms request.timeout.ms
    retry.backoff.max.ms retry.backoff.ms sasl.kerberos.keytab sasl.kerberos.principal
    sasl.kerberos.service.name sasl.mechanism sasl.oauthbearer.client.id sasl.oauthbearer.client.secret
    sasl.oauthbearer.extensions sasl.oauthbearer.method sasl.oauthbearer.scope
    sasl.oauthbearer.token.endpoint.url sasl.password sasl.username security.protocol
    session.timeout.ms socket.connection.setup.timeout.ms socket.keepalive.enable socket.max.fails
    socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes socket.timeout.ms
    ssl.ca.location ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.cipher.suites
    ssl.crl.location ssl.endpoint.identification.algorithm ssl.key.location ssl.key.password ssl.key.pem
    ssl.keystore.location ssl.keystore.password statistics.interval.ms
    topic.metadata.propagation.max.ms topic.metadata.refresh.interval.ms
";

pub(in crate::kafka) fn suggestion(key: &str) -> Option<&'static str> {
    nearest(key, NAMES.split_whitespace().chain(java::names()))
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::error::KafkaError;
    use rdkafka::types::RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN;

    #[test]
    fn librdkafka_knows_every_name_that_is_suggested() {
        for name in super::NAMES.split_whitespace() {
            let error = ClientConfig::new()
                .set(name, "1")
                .create_native_config()
                .err();
            let unknown = matches!(
                error,
                Some(KafkaError::ClientConfig(RD_KAFKA_CONF_UNKNOWN, ..))
            );
            assert!(!unknown, "{name}");
        }
    }
}
