package ledger

import (
	"slices"
	"sync"
)

const (
	// A reader keeps up to maxLandmarks, no closer together than landmarkSpacing.
	maxLandmarks    = 128
	landmarkSpacing = 32 << 10
	// landmarkReach is how far past a landmark it is still of use. It covers the largest entry of a segment.
	landmarkReach = landmarkSpacing + 64<<10
)

// landmarks remembers the offsets of entries that were read lately. A read by offset that goes on from there can then
// name an entry, and the bookie need not search for the offset. It is safe for concurrent use.
type landmarks struct {
	mu sync.Mutex
	// latest has the newest last.
	latest []landmark
}

type landmark struct{ entry, offset int64 }

// add takes landmarks from the consecutive entries of one read.
func (l *landmarks) add(entries []Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		if n := len(l.latest); n == 0 || e.Offset < l.latest[n-1].offset || e.Offset-l.latest[n-1].offset >= landmarkSpacing {
			l.latest = append(l.latest, landmark{e.ID, e.Offset})
		} else if e.ID == entries[len(entries)-1].ID {
			l.latest[n-1] = landmark{e.ID, e.Offset} // a follower's next read starts after this entry
		}
	}
	l.latest = slices.Delete(l.latest, 0, max(0, len(l.latest)-maxLandmarks))
}

// before returns the last known entry that starts at or shortly before offset, or else 0.
func (l *landmarks) before(offset int64) (entry int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, known := range l.latest {
		if known.offset <= offset && offset-known.offset <= landmarkReach {
			entry = max(entry, known.entry)
		}
	}
	return entry
}
