package cluster

import (
	"fmt"
	"net/url"
	"regexp"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// BookiesPath has a lasting record for each bookie that has ever joined.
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

// ValidateRack accepts the empty name, which all bookies without a rack share.
func ValidateRack(name string) error {
	if !validRack.MatchString(name) {
		return fmt.Errorf("invalid rack %.80q: a name has up to 255 visible ASCII characters", name)
	}
	return nil
}

// BookiePath holds a bookie's lasting record.
func BookiePath(id string) string { return BookiesPath + "/" + url.QueryEscape(id) }

// MaxRetired bounds the incarnations that a record or a directory remembers. The disk of an older one denies nothing.
const MaxRetired = 16

// Retire gives a record another incarnation, and keeps the commit mark of the one that it had, if there is one.
func Retire(record *recordsv1.Bookie, successor uint64) {
	if record.Incarnation == successor {
		return
	}
	if record.CommitMark != 0 {
		retired := &recordsv1.RetiredIncarnation{Incarnation: record.Incarnation, CommitMark: record.CommitMark}
		record.Retired = append(record.Retired[max(0, len(record.Retired)+1-MaxRetired):], retired)
	}
	record.Incarnation, record.CommitMark = successor, 0
}
