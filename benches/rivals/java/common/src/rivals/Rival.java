package rivals;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.time.Duration;

/** A way to consume, and the process around it. */
@FunctionalInterface
interface Rival {
    Duration WARM_UP = Duration.ofSeconds(4);

    /** Starts to consume, and gives what drains, commits and leaves. */
    Runnable start(Job job, Handler handler) throws InterruptedException;

    static void run(String[] args, Rival rival) {
        // At warn, parallel-consumer logs a line on each turn of its control loop.
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> die(error));
        try {
            Job job = Job.parse(args[args.length - 1]);
            Meter meter = new Meter(job.goal() == null ? Duration.ZERO : warmUp(rival, job));
            OutputStream ledger = job.ledger() == null ? null : new FileOutputStream(job.ledger(), true);
            Runnable stop = rival.start(job, new Handler(job.calls(), ledger, meter));
            if (job.goal() != null) {
                meter.waitFor(job.goal().records(), job.goal().cap().duration());
                exit(meter);
            }
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                stop.run();
                exit(meter);
            }));
            Thread.currentThread().join();
        } catch (IOException | InterruptedException error) {
            die(error);
        }
    }

    /** Lets the JIT compiler see the same records, with no waits. Gives the time used. */
    private static Duration warmUp(Rival rival, Job job) throws InterruptedException {
        Meter meter = new Meter(Duration.ZERO);
        Runnable stop = rival.start(job.forWarmUp(), new Handler(0, null, meter));
        meter.waitFor(job.goal().records(), WARM_UP);
        stop.run();
        System.gc();
        return Meter.cpu();
    }

    private static void exit(Meter meter) {
        try {
            meter.printOutcome();
            Runtime.getRuntime().halt(0);
        } catch (IOException error) {
            die(error);
        }
    }

    static void die(Throwable error) {
        error.printStackTrace();
        System.err.println("error: " + error);
        Runtime.getRuntime().halt(1);
    }
}
