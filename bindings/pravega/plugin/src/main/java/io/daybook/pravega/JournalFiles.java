package io.daybook.pravega;

import io.daybook.failure.v1.Reason;
import java.io.IOException;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Leaves no gap in the numbers of a container's journal files. Pravega spends a number on each creation that fails, and its
 * recovery takes a few missing files for the journal's end: so records written after a full disk or an outage would be hidden.
 */
final class JournalFiles {
    private static final Pattern NAME = Pattern.compile("(_system/containers/_sysjournal\\.epoch\\d+\\.container\\d+\\.file)(\\d{1,18})");

    private final Segments segments;
    /** The files of this series from firstDoubtful on may be missing. */
    private String series;
    private long firstDoubtful;

    JournalFiles(Segments segments) {
        this.segments = segments;
    }

    /** Runs creation, for a journal file only once all before it exist. A container creates those one at a time. */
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
