package rivals;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import tools.jackson.databind.ObjectReader;

/** Does what every contestant does with a record. The ledger may be null. */
record Handler(int calls, OutputStream ledger, Meter meter) {
    private static final ObjectReader PAYLOAD = Job.JSON.readerFor(Payload.class);

    /** Jackson fills fields faster than it calls a record's constructor. */
    static final class Payload {
        public long ms;
        public long fail;
        public String note;
    }

    void handle(String topic, int partition, long offset, byte[] value) {
        try {
            Payload payload = PAYLOAD.readValue(value);
            Job.require(payload.fail == 0, "a record asks to fail, and a rival does not retry");
            meter.started();
            log("start", topic, partition, offset);
            for (int call = 0; payload.ms > 0 && call < calls; call++) {
                Thread.sleep(payload.ms);
            }
            log("ok", topic, partition, offset);
            meter.finished();
        } catch (IOException | InterruptedException | RuntimeException error) {
            Rival.die(error);
        }
    }

    private void log(String step, String topic, int partition, long offset) throws IOException {
        if (ledger != null) {
            Instant now = Instant.now();
            long micros = now.getEpochSecond() * 1_000_000 + now.getNano() / 1_000;
            String line = step + " " + micros + " " + topic + " " + partition + " " + offset + " 1\n";
            ledger.write(line.getBytes(StandardCharsets.UTF_8));
        }
    }
}
