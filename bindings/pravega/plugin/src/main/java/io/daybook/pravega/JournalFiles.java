package io.daybook.pravega;

import io.daybook.failure.v1.Reason;
import java.io.IOException;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Keeps the numbers of a container's journal files free of gaps. Pravega uses up a number on each creation that fails,
 * and its recovery takes a few missing files for the journal's end. Without the empty files that this class fills in,
 * recovery would miss the records written after a full disk or an outage.
 */
final class JournalFiles {
    private static final Pattern NAME = Pattern.compile("(_system/containers/_sysjournal\\.epoch\\d+\\.container\\d+\\.file)(\\d{1,18})");

    private final Segments segments;
    /** The common prefix of the journal files' names. The files numbered from firstDoubtful on may be missing. */
    private String series;
    private long firstDoubtful;

    JournalFiles(Segments segments) {
        this.segments = segments;
    }

    /**
     * Runs creation. If the chunk is a journal file, it first creates any missing earlier ones. A container creates its
     * journal files one at a time.
     */
    void create(String chunk, Segments.Call creation) throws IOException {
        Matcher name = NAME.matcher(chunk);
        if (!name.matches()) {
            creation.run();
            return;
        }
        synchronized (this) {
            long number = Long.parseLong(name.group(2));
            if (!name.group(1).equals(series)) {
                series = name.group(1);
                firstDoubtful = number;
            }
            for (; firstDoubtful < number; firstDoubtful++) {
                Segments.unless(() -> segments.createOwn(series + firstDoubtful, Map.of()), Reason.REASON_EXISTS);
            }
            creation.run();
            firstDoubtful = number + 1;
        }
    }
}
