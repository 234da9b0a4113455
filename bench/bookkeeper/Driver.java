import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.LedgerEntries;
import org.apache.bookkeeper.client.api.LedgerEntry;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.conf.ServerConfiguration;

/** Does the orders that ../order describes on Apache BookKeeper. */
public final class Driver {
  private static final BookKeeper.DigestType DIGEST = BookKeeper.DigestType.CRC32C;
  private static final byte[] NO_PASSWORD = {};
  private static final int BATCH_ENTRIES = 1000;
  private static final int BATCH_BYTES = 4 << 20;
  private static final int METADATA_CALLS = 64;
  private static final int PAYLOAD_SPREAD = 4194301;
  private static final int MAX_SIZE = 1 << 20;

  record Order(String kind, int ledgers, long ledger, int size, int inFlight, double rate, long maxBytes, double seconds) {}

  record Measurement(long operations, long bytes, long elapsedNs, long p50Ns, long p99Ns) {}

  /** Measures one order. */
  private static final class Run {
    private final long start = System.nanoTime();
    private final Histogram latencies = new Histogram(3);
    private final Order order;
    private long admitted;
    private long finished;
    private long end = start;

    Run(Order order) {
      this.order = order;
    }

    synchronized boolean admit(int size) {
      admitted += size;
      return admitted - size < order.maxBytes() && end - start < order.seconds() * 1e9;
    }

    synchronized void record(long began, long size) {
      end = System.nanoTime();
      finished += size;
      latencies.recordValue(end - began);
    }

    synchronized Measurement result() {
      return new Measurement(
          latencies.getTotalCount(), finished, end - start, latencies.getValueAtPercentile(50), latencies.getValueAtPercentile(99));
    }
  }

  private final BookKeeper client;
  private final byte[] random = new byte[PAYLOAD_SPREAD + MAX_SIZE];
  private final List<LedgerHandle> ledgers = new ArrayList<>();
  private final List<Long> undeleted = new ArrayList<>();
  private long undeletedBytes;
  private LedgerHandle written;

  private Driver(String metadata) throws Exception {
    ClientConfiguration settings = new ClientConfiguration();
    settings.setMetadataServiceUri(metadata);
    settings.setUseV2WireProtocol(true);
    settings.setBatchReadEnabled(true);
    settings.setStickyReadsEnabled(true);
    settings.setRecoveryBatchReadEnabled(true);
    settings.setRecoveryReadBatchSize(BATCH_ENTRIES);
    settings.setThrottleValue(0);
    settings.setNumIOThreads(1);
    settings.setNumWorkerThreads(1);
    settings.setZkTimeout(60_000);
    settings.setAddEntryTimeout(60);
    settings.setReadEntryTimeout(60);
    client = new BookKeeper(settings);
    new Random().nextBytes(random);
  }

  /** Takes the metadata URI, and after it "init" to make a new cluster and do no more. */
  public static void main(String[] args) {
    PrintStream results = System.out;
    System.setOut(System.err);
    try {
      if (args.length > 1) {
        System.exit(BookKeeperAdmin.initNewCluster(new ServerConfiguration().setMetadataServiceUri(args[0])) ? 0 : 1);
      }
      Driver driver = new Driver(args[0]);
      ObjectMapper json = new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
      BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = orders.readLine(); line != null; line = orders.readLine()) {
        results.println(json.writeValueAsString(driver.perform(json.readValue(line, Order.class))));
      }
      System.exit(0);
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private Measurement perform(Order order) throws Exception {
    return switch (order.kind()) {
      case "create" -> {
        ledgers.clear();
        ledgers.addAll(inParallel(METADATA_CALLS, Collections.<Callable<LedgerHandle>>nCopies(order.ledgers(), this::create)));
        written = ledgers.get(0);
        yield new Measurement(0, 0, 0, 0, 0);
      }
      case "append" -> append(order);
      case "close" -> {
        inParallel(METADATA_CALLS, ledgers.stream().<Callable<Void>>map(ledger -> () -> ledger.closeAsync().get()).toList());
        yield new Measurement(0, 0, 0, 0, 0);
      }
      case "delete" -> deleteWritten();
      case "read" -> read(order);
      case "begin" -> {
        written = create();
        written.addEntry(random, 0, order.size());
        yield new Measurement(written.getId(), 0, 0, 0, 0);
      }
      case "abandon" -> {
        for (int n = 0; n < order.inFlight(); n++) {
          written.asyncAddEntry(random, offsetOf(n, order), order.size(), (code, ledger, entry, context) -> {}, null);
        }
        yield new Measurement(0, 0, 0, 0, 0);
      }
      case "recover" -> {
        long began = System.nanoTime();
        long last = client.openLedger(order.ledger(), DIGEST, NO_PASSWORD).getLastAddConfirmed();
        yield new Measurement(last + 1, 0, System.nanoTime() - began, 0, 0);
      }
      default -> throw new IllegalArgumentException("no such order: " + order.kind());
    };
  }

  private LedgerHandle create() throws Exception {
    return client.createLedger(3, 3, 2, DIGEST, NO_PASSWORD);
  }

  private static <T> List<T> inParallel(int threads, List<Callable<T>> calls) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    List<T> results = new ArrayList<>();
    for (Future<T> outcome : pool.invokeAll(calls)) {
      results.add(outcome.get());
    }
    pool.shutdown();
    return results;
  }

  private static int offsetOf(long number, Order order) {
    return (int) (number * order.size() % PAYLOAD_SPREAD);
  }

  private Measurement append(Order order) throws Exception {
    Semaphore window = new Semaphore(order.inFlight());
    AtomicInteger failure = new AtomicInteger(BKException.Code.OK);
    Run run = new Run(order);
    for (long n = 0; run.admit(order.size()) && failure.get() == BKException.Code.OK; n++) {
      window.acquire();
      long due = order.rate() > 0 ? run.start + (long) (n / order.rate() * 1e9) : System.nanoTime();
      while (order.rate() > 0 && System.nanoTime() < due) {
        LockSupport.parkNanos(due - System.nanoTime());
      }
      ledgers.get((int) (n % ledgers.size())).asyncAddEntry(random, offsetOf(n, order), order.size(), (code, ledger, entry, context) -> {
        run.record(due, order.size());
        failure.compareAndSet(BKException.Code.OK, code);
        window.release();
      }, null);
    }
    window.acquire(order.inFlight());
    if (failure.get() != BKException.Code.OK) {
      throw BKException.create(failure.get());
    }
    ledgers.forEach(ledger -> undeleted.add(ledger.getId()));
    undeletedBytes += run.result().bytes();
    return run.result();
  }

  private Measurement deleteWritten() throws Exception {
    inParallel(METADATA_CALLS, undeleted.stream().<Callable<Void>>map(id -> () -> client.newDeleteLedgerOp().withLedgerId(id).execute().get()).toList());
    Measurement deleted = new Measurement(0, undeletedBytes, 0, 0, 0);
    undeleted.clear();
    undeletedBytes = 0;
    return deleted;
  }

  private Measurement read(Order order) throws Exception {
    AtomicLong taken = new AtomicLong();
    long entries = written.getLastAddConfirmed() + 1;
    Run run = new Run(order);
    Callable<Void> reader = () -> {
      for (long next = taken.getAndAdd(BATCH_ENTRIES); next < entries && run.admit(0); next = taken.getAndAdd(BATCH_ENTRIES)) {
        for (long end = Math.min(next + BATCH_ENTRIES, entries); next < end; ) {
          next = verifyBatch(order, run, next, (int) (end - next));
        }
      }
      return null;
    };
    inParallel(order.inFlight(), Collections.nCopies(order.inFlight(), reader));
    return run.result();
  }

  /** Returns the entry after the batch. */
  private long verifyBatch(Order order, Run run, long first, int count) throws Exception {
    ByteBuf expected = Unpooled.wrappedBuffer(random);
    long began = System.nanoTime();
    long next = first;
    try (LedgerEntries batch = written.batchReadAsync(first, count, BATCH_BYTES).get()) {
      for (LedgerEntry entry : batch) {
        ByteBuf payload = entry.getEntryBuffer();
        if (payload.readableBytes() != order.size()
            || !ByteBufUtil.equals(payload, payload.readerIndex(), expected, offsetOf(next++ * ledgers.size(), order), order.size())) {
          throw new IllegalStateException("a read returned other bytes than were written");
        }
      }
    }
    run.record(began, (next - first) * order.size());
    return next;
  }
}
