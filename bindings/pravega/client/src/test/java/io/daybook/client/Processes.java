package io.daybook.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** A test's child processes. What they print stays in target/logs. */
public final class Processes implements AutoCloseable {
    public static final Path ROOT = Path.of(System.getProperty("daybook.root")).toAbsolutePath().normalize();
    private static final long PATIENCE_SECONDS = 120;
    /** Above the Go tests' ports and below the kernel's, so that one stays free across a restart. */
    private static final AtomicInteger PORTS = new AtomicInteger(20000 + new Random().nextInt(10000));

    public final Path dir;
    private final List<Child> children = new ArrayList<>();

    public Processes(Path dir) {
        this.dir = dir;
    }

    public static int port() {
        while (true) {
            try (ServerSocket free = new ServerSocket(PORTS.incrementAndGet(), 1, InetAddress.getLoopbackAddress())) {
                return free.getLocalPort();
            } catch (IOException taken) {
                assertTrue(PORTS.get() < 32000, "no free port");
            }
        }
    }

    public static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            assertTrue(System.nanoTime() < deadline, "gave up waiting until " + what);
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(50));
        }
    }

    public static byte[] randomBytes(long seed, int length) {
        byte[] bytes = new byte[length];
        new Random(seed).nextBytes(bytes);
        return bytes;
    }

    public static List<String> java(String classPath, String... args) {
        List<String> command = new ArrayList<>(List.of(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classPath));
        command.addAll(List.of(args));
        return command;
    }

    public Child start(String name, List<String> command) throws IOException {
        Path log = Files.createTempFile(Files.createDirectories(Path.of("target", "logs")), name + "-", ".log");
        Child child = new Child(new ProcessBuilder(command).directory(dir.toFile()).redirectErrorStream(true).redirectOutput(log.toFile()).start(), log);
        children.add(child);
        return child;
    }

    /** Returns the output of a command that must succeed. */
    public String run(List<String> command) throws Exception {
        Child child = start("command", command);
        assertEquals(0, child.awaitExit(), child::output);
        String output = child.output();
        Files.delete(child.log);
        return output;
    }

    @Override
    public void close() {
        children.forEach(Child::kill);
    }

    public static final class Child {
        private final Process process;
        private final Path log;

        Child(Process process, Path log) {
            this.process = process;
            this.log = log;
            Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
        }

        public long pid() {
            return process.pid();
        }

        public String output() {
            try {
                return new String(Files.readAllBytes(log), StandardCharsets.UTF_8);
            } catch (IOException unreadable) {
                throw new UncheckedIOException(unreadable);
            }
        }

        public Child awaitOutput(String text) throws Exception {
            await(log + " has " + text, () -> !process.isAlive() || output().contains(text));
            assertTrue(output().contains(text), this::output);
            return this;
        }

        public Child awaitPort(int port) throws Exception {
            await(log + " listens", () -> {
                assertTrue(process.isAlive(), this::output);
                try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
                    return socket.isConnected();
                } catch (IOException refused) {
                    return false;
                }
            });
            return this;
        }

        public int awaitExit() throws InterruptedException {
            assertTrue(process.waitFor(PATIENCE_SECONDS, TimeUnit.SECONDS), this::output);
            return process.exitValue();
        }

        /** Sends SIGKILL and waits. */
        public void kill() {
            process.destroyForcibly().onExit().join();
        }
    }
}
