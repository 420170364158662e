package rivals;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;

/** Counts finished records and times a run. Only the first handler reads the clock. */
final class Meter {
    private static final long RESOLUTION_MS = 5;
    private static final Duration FIRST_RECORD_DEADLINE = Duration.ofMinutes(1);
    private static final long NOT_YET = Long.MIN_VALUE;

    private final AtomicLong firstStart = new AtomicLong(NOT_YET);
    private final LongAdder records = new LongAdder();
    private final Duration cpuBefore;

    /** The run is charged the process's time, less {@code cpuBefore}. */
    Meter(Duration cpuBefore) {
        this.cpuBefore = cpuBefore;
    }

    static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }

    void started() {
        if (firstStart.get() == NOT_YET) {
            firstStart.compareAndSet(NOT_YET, System.nanoTime());
        }
    }

    void finished() {
        records.increment();
    }

    private Duration elapsed() {
        long start = firstStart.get();
        return start == NOT_YET ? Duration.ZERO : Duration.ofNanos(System.nanoTime() - start);
    }

    /** Blocks until so many records have finished or the time is up. */
    void waitFor(long goal, Duration cap) throws InterruptedException {
        long deadline = System.nanoTime() + FIRST_RECORD_DEADLINE.toNanos();
        while (records.sum() < goal && elapsed().compareTo(cap) < 0) {
            Job.require(firstStart.get() != NOT_YET || System.nanoTime() - deadline < 0,
                    "no record reached the handler within a minute");
            Thread.sleep(RESOLUTION_MS);
        }
    }

    void printOutcome() throws IOException {
        long finished = records.sum();
        Duration elapsed = elapsed();
        Duration cpu = cpu().minus(cpuBefore);
        String peak = Files.readString(Path.of("/proc/self/status")).split("VmHWM:")[1].split("kB")[0];
        System.out.println(Job.JSON.writeValueAsString(Map.of(
                "records", finished,
                "elapsed", Job.Span.of(elapsed),
                "usage", Map.of("cpu", Job.Span.of(cpu), "peak_rss_kib", Long.parseLong(peak.strip())),
                "rebalances", 0,
                "coalesced_calls", 0)));
    }
}
