import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Runs the script that `script.rs` formats. Its arguments are the bootstrap servers and the script's path. */
public class ScriptedProducer {
    public static void main(String[] arguments) throws Exception {
        Map<String, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();
        List<Future<?>> pendingSends = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(arguments[1]))) {
            String[] words = line.split(" ", -1);
            var producer = producers.get(words[0]);
            switch (words[1]) {
                case "create" -> producers.put(words[0], createProducer(arguments[0], words[2], words[3]));
                case "begin" -> producer.beginTransaction();
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                case "send" -> pendingSends.add(producer.send(parseRecord(words)));
                case "flush" -> producer.flush();
                default -> throw new IllegalArgumentException("unknown operation " + words[1]);
            }
        }
        for (var send : pendingSends) {
            send.get();
        }
        producers.values().forEach(KafkaProducer::close);
    }

    static KafkaProducer<byte[], byte[]> createProducer(String servers, String codec, String transactionalId) {
        Map<String, Object> config = new HashMap<>(Map.of(
                "bootstrap.servers", servers, "compression.type", codec, "batch.size", 200_000, "linger.ms", 100));
        if (!transactionalId.isEmpty()) {
            config.put("transactional.id", transactionalId);
            config.put("transaction.timeout.ms", 600_000);
        }
        var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        if (!transactionalId.isEmpty()) {
            producer.initTransactions();
        }
        return producer;
    }

    static ProducerRecord<byte[], byte[]> parseRecord(String[] words) {
        var record = new ProducerRecord<>(
                words[2], Integer.valueOf(words[3]), Long.valueOf(words[4]), parseBytes(words[5]), parseBytes(words[6]));
        for (int index = 7; index < words.length; index += 2) {
            record.headers().add(new String(parseBytes(words[index]), StandardCharsets.UTF_8), parseBytes(words[index + 1]));
        }
        return record;
    }

    static byte[] parseBytes(String word) {
        return word.equals("null") ? null : HexFormat.of().parseHex(word);
    }
}
