package rivals;

import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;

/** Spring Kafka's concurrent container: each thread is a member of the group, and keeps partition order. */
final class Spring {
    private Spring() {}

    public static void main(String[] args) {
        Rival.run(args, Spring::start);
    }

    private static Runnable start(Job job, Handler handler) throws InterruptedException {
        boolean live = job.setup().live();
        Map<String, Object> client = job.clientProperties();
        // A thread sees a rebalance, or a request to stop, only between polls.
        client.put("max.poll.records", live ? 1 : 2_000);
        ConsumerFactory<byte[], byte[]> factory = new DefaultKafkaConsumerFactory<>(client);

        ContainerProperties properties = new ContainerProperties(job.topics().toArray(String[]::new));
        properties.setAckMode(ContainerProperties.AckMode.TIME);
        properties.setAckTime(1_000);
        properties.setMicrometerEnabled(false);
        properties.setMessageListener((BatchMessageListener<byte[], byte[]>) records -> {
            for (ConsumerRecord<byte[], byte[]> record : records) {
                handler.handle(record.topic(), record.partition(), record.offset(), record.value());
            }
        });

        int partitions = partitions(factory, job);
        ConcurrentMessageListenerContainer<byte[], byte[]> container =
                new ConcurrentMessageListenerContainer<>(factory, properties);
        container.setConcurrency(Math.min(job.setup().concurrency(), partitions));
        if (!live) {
            // Otherwise the first thread to join would start on the whole backlog, and keep the others out.
            container.pause();
        }
        container.start();
        while (!live && !spread(container, partitions)) {
            Thread.sleep(20);
        }
        container.resume();
        return container::stop;
    }

    private static int partitions(ConsumerFactory<byte[], byte[]> factory, Job job) {
        try (Consumer<byte[], byte[]> consumer = factory.createConsumer()) {
            return job.topics().stream().mapToInt(topic -> consumer.partitionsFor(topic).size()).sum();
        }
    }

    private static boolean spread(ConcurrentMessageListenerContainer<byte[], byte[]> container, int partitions) {
        int[] shares = container.getContainers().stream()
                .map(thread -> thread.getAssignedPartitions())
                .mapToInt(assigned -> assigned == null ? 0 : assigned.size())
                .toArray();
        return Arrays.stream(shares).sum() == partitions && Arrays.stream(shares).allMatch(share -> share > 0);
    }
}
