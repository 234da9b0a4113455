package engine

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/cluster"
)

// Everything that changes in place sorts before the runs, so that ingesting a
// run never overlaps it. docs/formats.md describes the values.
const (
	commitKey   = "c"
	identityKey = "i"
	statePrefix = 'l'
	runPrefix   = 'r'
)

// ErrCorrupt means that stored bytes are damaged.
var ErrCorrupt = errors.New("damaged store")

func ledgerKey(prefix byte, ledger uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, runKeySize), prefix), ledger)
}

// runBounds describes a run: ascending entries of one ledger in one value.
// A ledger's runs cover disjoint ranges of ids, so the first run whose last
// entry is at least e is the only one that can hold e. Their ends ascend too,
// which lets the keys alone find a byte offset.
type runBounds struct {
	first, last int64
	// end is the ledger's length at the last entry.
	end int64
}

const runKeySize = 1 + 4*8

// seekKey sorts directly before any run that ends at entry.
func seekKey(ledger uint64, entry int64) []byte {
	return binary.BigEndian.AppendUint64(ledgerKey(runPrefix, ledger), uint64(entry))
}

func (b runBounds) key(ledger uint64) []byte {
	key := binary.BigEndian.AppendUint64(seekKey(ledger, b.last), uint64(b.first))
	return binary.BigEndian.AppendUint64(key, uint64(b.end))
}

func boundsOf(key []byte) runBounds {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(key[1+8*i:])) }
	return runBounds{last: field(1), first: field(2), end: field(3)}
}

// runRange spans a ledger's runs. Ids are not negative, so none starts with 0x80.
func runRange(ledger uint64) *pebble.IterOptions {
	return &pebble.IterOptions{
		LowerBound: ledgerKey(runPrefix, ledger),
		UpperBound: append(ledgerKey(runPrefix, ledger), 0x80),
	}
}

const (
	flagFenced = 1 << iota
	flagDeleted
	flagTrimmed
	flagIdentity
)

// encode makes a tombstone just its flags and its identity.
func (s State) encode() []byte {
	value := []byte{0}
	if s.Fenced {
		value[0] |= flagFenced
	}
	if s.Identity != 0 {
		value[0] |= flagIdentity
		value = binary.BigEndian.AppendUint64(value, s.Identity)
	}
	if s.Deleted {
		value[0] |= flagDeleted
		return value
	}
	value = binary.AppendVarint(value, s.LAC)
	if s.TrimmedBefore > 0 {
		value[0] |= flagTrimmed
		value = binary.AppendVarint(value, s.TrimmedBefore)
	}
	return value
}

var errShortState = fmt.Errorf("%w: ledger state is cut short", ErrCorrupt)

func (s *State) decode(value []byte) error {
	if len(value) == 0 {
		return errShortState
	}
	flags, rest := value[0], value[1:]
	*s = unseen
	s.Fenced, s.Deleted = flags&(flagFenced|flagDeleted) != 0, flags&flagDeleted != 0
	if flags&flagIdentity != 0 {
		if len(rest) < 8 {
			return errShortState
		}
		s.Identity, rest = binary.BigEndian.Uint64(rest), rest[8:]
	}
	if s.Deleted {
		return nil
	}
	var n int
	if s.LAC, n = binary.Varint(rest); n > 0 && s.Fenced && flags&flagTrimmed != 0 {
		s.TrimmedBefore, n = binary.Varint(rest[n:])
	}
	if n <= 0 || s.TrimmedBefore < 0 {
		return errShortState
	}
	return nil
}

// progress is how far Pebble's write-ahead log has come, and the format that the store has by then.
type progress struct {
	format uint32
	commit uint64
}

func (p progress) encode() []byte {
	return binary.BigEndian.AppendUint64([]byte{byte(p.format)}, p.commit)
}

func (p *progress) decode(value []byte) error {
	if len(value) > 0 && (value[0] < cluster.FormatVersion || value[0] > cluster.LatestFormat) {
		return fmt.Errorf("store has format version %d and this program reads %d to %d; upgrade it", value[0], cluster.FormatVersion, cluster.LatestFormat)
	}
	if len(value) != 1+8 {
		return fmt.Errorf("%w: commit record has %d bytes", ErrCorrupt, len(value))
	}
	p.format, p.commit = uint32(value[0]), binary.BigEndian.Uint64(value[1:])
	return nil
}

// get passes the value of key to decode, if there is one.
func get(db *pebble.DB, key []byte, decode func([]byte) error) error {
	value, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(decode(value), closer.Close())
}
