package io.daybook.pravega;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.pravega.common.Exceptions;
import io.pravega.segmentstore.storage.chunklayer.ChunkHandle;
import io.pravega.segmentstore.storage.chunklayer.ChunkStorageException;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

/** Before each call to Daybook that an operation makes, in turn, its segment store crashes or another one acts. Source s is bound for target t. */
class MoveStepsTest extends Fixture {
    private static final Runnable NOTHING = () -> { };
    private static final Runnable CRASH = () -> {
        throw new CancellationException("crashed");
    };

    private final Runnable move = () -> concat(storage, "t:2", "s:3");
    private final Runnable moved = () -> concat(other, "t:2", "s:3");
    private String source;
    private boolean succeeded;

    private void atEachStep(Runnable prepare, Runnable operation, Runnable meanwhile, Runnable check) throws Exception {
        for (int step = 0; true; step++) {
            startAfresh();
            put("t", "tt");
            put("s", "sss");
            source = "sss";
            prepare.run();
            AtomicInteger left = new AtomicInteger(step);
            faults.before = method -> {
                if (left.getAndDecrement() == 0) {
                    if (meanwhile == CRASH) {
                        CRASH.run();
                    }
                    assertTrue(tried(meanwhile), "the other segment store succeeds");
                }
            };
            succeeded = tried(operation);
            if (left.get() >= 0) {
                assertTrue(succeeded && step > 2, "undisturbed, it succeeds in several steps");
                return;
            }
            check.run();
            for (String chunk : List.of("t", "u", "s")) {
                tried(() -> delete(other, chunk));
            }
            assertEquals(List.of(), segments(), "left behind at step " + step);
        }
    }

    private static boolean tried(Runnable operation) {
        try {
            operation.run();
            return true;
        } catch (RuntimeException failure) {
            Throwable cause = Exceptions.unwrap(failure);
            if (cause instanceof ChunkStorageException || cause instanceof CancellationException) {
                return false;
            }
            throw failure;
        }
    }

    /** Pravega's metadata never learnt of the concat, and in time truncates the stream past the other chunks. */
    private void sourceOutlivesTheRest() {
        assertEquals(source, content(other, "s"));
        for (String chunk : List.of("t", "u")) {
            tried(() -> delete(other, chunk));
            assertFalse(other.exists(chunk).join());
            assertEquals(source, content(other, "s"));
        }
    }

    @Test
    void concatCrashes() throws Exception {
        atEachStep(NOTHING, move, CRASH, () -> {
            assertEquals("tt", content(other, "t"));
            moved.run();
            assertEquals("ttsss", content(other, "t"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void concatMeetsTheSameConcat() throws Exception {
        atEachStep(NOTHING, move, moved, () -> {
            assertEquals("ttsss", content(other, "t"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void concatMeetsOneToAnotherTarget() throws Exception {
        atEachStep(() -> put("u", "u"), move, () -> concat(other, "u:1", "s:3"), () -> {
            assertEquals(List.of(succeeded ? "ttsss" : "tt", "usss"), List.of(content(other, "t"), content(other, "u")));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void concatMeetsAWriteToItsSource() throws Exception {
        atEachStep(NOTHING, move, () -> source += tried(() -> write(other, "s", 3, "more")) ? "more" : "", () -> {
            assertEquals("ttsss", content(other, "t"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void concatMeetsAWriteToItsTarget() throws Exception {
        atEachStep(NOTHING, move, () -> write(other, "t", 2, "rival"), () -> {
            assertFalse(succeeded);
            assertEquals("ttrival", content(other, "t"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void concatMeetsTheDeletionOfItsTarget() throws Exception {
        atEachStep(NOTHING, move, () -> delete(other, "t"), this::sourceOutlivesTheRest);
    }

    @Test
    void concatAndTheDeletionOfItsSourceMeet() throws Exception {
        Runnable gone = () -> assertFalse(other.exists("s").join());
        atEachStep(NOTHING, move, () -> {
            moved.run();
            delete(other, "s");
        }, gone);
        atEachStep(NOTHING, () -> delete(storage, "s"), () -> tried(moved), gone);
    }

    @Test
    void concatOfAHostLeavesItsGuestReadable() throws Exception {
        atEachStep(() -> {
            put("u", "u");
            moved.run();
        }, () -> concat(storage, "u:1", "t:5"), CRASH, () -> {
            concat(other, "u:1", "t:5");
            assertEquals("uttsss", content(other, "u"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void deletionOfTheTargetMeetsAConcat() throws Exception {
        atEachStep(NOTHING, () -> delete(storage, "t"), () -> tried(moved), this::sourceOutlivesTheRest);
    }

    @Test
    void deletionOfAHostCrashes() throws Exception {
        atEachStep(moved, () -> delete(storage, "t"), CRASH, this::sourceOutlivesTheRest);
    }

    @Test
    void deletionOfAHostMeetsAnother() throws Exception {
        atEachStep(moved, () -> delete(storage, "t"), () -> delete(other, "t"), this::sourceOutlivesTheRest);
    }

    @Test
    void deletionsOfAHostAndItsGuestMeet() throws Exception {
        Runnable bothGone = () -> assertEquals(List.of(true, false, false), List.of(succeeded, other.exists("t").join(), other.exists("s").join()));
        atEachStep(moved, () -> delete(storage, "t"), () -> delete(other, "s"), bothGone);
        atEachStep(moved, () -> delete(storage, "s"), () -> delete(other, "t"), bothGone);
    }

    @Test
    void deletionOfAGuestCrashes() throws Exception {
        atEachStep(moved, () -> delete(storage, "s"), CRASH, () -> assertEquals("ttsss", content(other, "t")));
    }

    @Test
    void truncationOfAGuestCrashes() throws Exception {
        atEachStep(moved, () -> storage.truncate(ChunkHandle.writeHandle("s"), 1).join(), CRASH, () -> {
            assertEquals("sss", content(other, "s"));
            other.truncate(ChunkHandle.writeHandle("s"), 2).join();
            source = "ss";
            assertEquals("ttsss", content(other, "t"));
            sourceOutlivesTheRest();
        });
    }

    @Test
    void aReadFollowsItsChunk() throws Exception {
        Runnable read = () -> assertEquals("sss", content(storage, "s"));
        Runnable replaceHost = () -> {
            delete(other, "t");
            put("t", "another life");
        };
        atEachStep(moved, read, replaceHost, () -> assertTrue(succeeded));
        atEachStep(NOTHING, () -> {
            read.run();
            read.run();
        }, moved, () -> assertTrue(succeeded));
    }
}
