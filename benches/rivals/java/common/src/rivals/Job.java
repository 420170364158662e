package rivals;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.PropertyNamingStrategies;
import tools.jackson.databind.json.JsonMapper;

/** The part of the harness's Job (benches/src/job.rs) that a rival reads. */
record Job(String brokers, String group, List<String> topics, Setup setup, Goal goal, String ledger) {
    static final JsonMapper JSON = JsonMapper.builder()
            .propertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .build();

    enum Mode { Partition, Key, Shared, Channel }

    enum Protocol { Cooperative, Kip848, Eager }

    record Setup(Mode mode, int concurrency, boolean adaptive, String style, Map<String, Object> work,
            Integer rateLimit, String deadLetter, Protocol protocol, String instanceId, boolean live) {}

    record Goal(long records, Span cap) {}

    /** How serde writes Rust's Duration. */
    record Span(long secs, int nanos) {
        static Span of(Duration duration) {
            return new Span(duration.getSeconds(), duration.getNano());
        }

        Duration duration() {
            return Duration.ofSeconds(secs, nanos);
        }
    }

    static Job parse(String text) {
        Job job = JSON.readValue(text, Job.class);
        Setup setup = job.setup;
        require(setup.work.containsKey("Calls"), "a rival's only work is Calls");
        require(setup.style.equals("Closure") && !setup.adaptive && setup.rateLimit == null && setup.deadLetter == null,
                "a rival has no other style than Closure, and no adaptive limit, rate limit or dead letters");
        require(setup.mode != Mode.Channel, "this rival cannot start records in the order of their arrival");
        return job;
    }

    static void require(boolean holds, String otherwise) {
        if (!holds) {
            throw new IllegalArgumentException(otherwise);
        }
    }

    int calls() {
        return (Integer) setup.work.get("Calls");
    }

    /** In another group, and without the thousands of threads that would take minutes to start and stop. */
    Job forWarmUp() {
        Setup fewer = new Setup(setup.mode, Math.min(setup.concurrency, 64), setup.adaptive, setup.style, setup.work,
                setup.rateLimit, setup.deadLetter, setup.protocol, setup.instanceId, setup.live);
        return new Job(brokers, group + "-warm-up", topics, fewer, goal, ledger);
    }

    /** The Java client at its quickest. */
    Map<String, Object> clientProperties() {
        Map<String, Object> properties = new HashMap<>(Map.of(
                "bootstrap.servers", brokers,
                "group.id", group,
                "key.deserializer", "org.apache.kafka.common.serialization.ByteArrayDeserializer",
                "value.deserializer", "org.apache.kafka.common.serialization.ByteArrayDeserializer",
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "enable.metrics.push", false,
                "check.crcs", false,
                "receive.buffer.bytes", -1));
        String assignor = "org.apache.kafka.clients.consumer."
                + (setup.protocol == Protocol.Eager ? "RangeAssignor" : "CooperativeStickyAssignor");
        properties.putAll(setup.protocol == Protocol.Kip848
                ? Map.of("group.protocol", "consumer")
                : Map.of("partition.assignment.strategy", assignor, "heartbeat.interval.ms", 500));
        if (setup.live) {
            properties.put("fetch.max.wait.ms", 50);
        }
        if (setup.instanceId != null) {
            properties.put("group.instance.id", setup.instanceId);
        }
        return properties;
    }
}
