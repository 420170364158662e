package rivals;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/** Confluent's parallel-consumer: one member of the group, and a thread for each worker. */
final class Parallel {
    private Parallel() {}

    public static void main(String[] args) {
        Rival.run(args, Parallel::start);
    }

    private static Runnable start(Job job, Handler handler) {
        Job.Setup setup = job.setup();
        Job.require(setup.protocol() != Job.Protocol.Kip848, "parallel-consumer's client predates KIP-848's release");
        Map<String, Object> client = job.clientProperties();
        // It pauses the client at most once a second, and in between takes in all that it can fetch.
        client.put("fetch.max.bytes", 256 << 10);
        ParallelStreamProcessor<byte[], byte[]> processor = ParallelStreamProcessor.createEosStreamProcessor(
                ParallelConsumerOptions.<byte[], byte[]>builder()
                        .consumer(new KafkaConsumer<>(client))
                        .ordering(switch (setup.mode()) {
                            case Partition -> ProcessingOrder.PARTITION;
                            case Key -> ProcessingOrder.KEY;
                            default -> ProcessingOrder.UNORDERED;
                        })
                        .maxConcurrency(setup.concurrency())
                        .messageBufferSize(Math.max(10_000, 10 * setup.concurrency()))
                        .commitInterval(Duration.ofSeconds(1))
                        .shutdownTimeout(Duration.ofMinutes(1))
                        .build());
        processor.subscribe(job.topics());
        processor.poll(context -> {
            ConsumerRecord<byte[], byte[]> record = context.getSingleConsumerRecord();
            handler.handle(record.topic(), record.partition(), record.offset(), record.value());
        });
        return processor::closeDontDrainFirst;
    }
}
