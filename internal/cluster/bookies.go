package cluster

import (
	"fmt"
	"net/url"
	"regexp"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// BookiesPath has a record for each bookie that has ever joined. The record stays while the bookie is down.
const BookiesPath = "/bookies"

// ParallelReads bounds the metadata reads that one listing has in flight.
const ParallelReads = 32

// The modes of a bookie.
const (
	Normal         = recordsv1.BookieMode_BOOKIE_MODE_UNSPECIFIED
	ReadOnly       = recordsv1.BookieMode_BOOKIE_MODE_READ_ONLY
	Draining       = recordsv1.BookieMode_BOOKIE_MODE_DRAINING
	Decommissioned = recordsv1.BookieMode_BOOKIE_MODE_DECOMMISSIONED
)

var validRack = regexp.MustCompile(`^[[:graph:]]{0,255}$`)

// ValidateRack checks a rack's name. The empty name is valid: all bookies without a rack count as one rack.
func ValidateRack(name string) error {
	if !validRack.MatchString(name) {
		return fmt.Errorf("invalid rack %.80q: a name has up to 255 visible ASCII characters", name)
	}
	return nil
}

// BookiePath returns the path of a bookie's record.
func BookiePath(id string) string { return BookiesPath + "/" + url.QueryEscape(id) }

// MaxRetired limits how many former incarnations a bookie's record, or its data directory, remembers. If a
// disk of an older incarnation comes back, the bookie cannot prove it complete, and so never answers from it
// that an entry does not exist.
const MaxRetired = 16

// RetireIncarnation ends the incarnation in a bookie's record, and puts successor in its place. If the ended
// incarnation has a commit mark, the mark is kept in record.Retired, so that the old disk can be checked
// against it should it come back.
func RetireIncarnation(record *recordsv1.Bookie, successor uint64) {
	if record.Incarnation == successor {
		return
	}
	if record.CommitMark != 0 {
		retired := &recordsv1.RetiredIncarnation{Incarnation: record.Incarnation, CommitMark: record.CommitMark}
		record.Retired = append(record.Retired[max(0, len(record.Retired)+1-MaxRetired):], retired)
	}
	record.Incarnation, record.CommitMark = successor, 0
}
