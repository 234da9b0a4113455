package engine

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
)

// Everything that changes in place sorts before the runs, so that ingesting a
// run never overlaps it. docs/formats.md describes the values.
const (
	commitKey   = "c"
	identityKey = "i"
	statePrefix = 'l'
	runPrefix   = 'r'

	formatVersion = 1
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
)

// encode makes a tombstone one byte.
func (s State) encode() []byte {
	switch {
	case s.Deleted:
		return []byte{flagFenced | flagDeleted}
	case s.TrimmedBefore > 0:
		return binary.AppendVarint(binary.AppendVarint([]byte{flagFenced | flagTrimmed}, s.LAC), s.TrimmedBefore)
	case s.Fenced:
		return binary.AppendVarint([]byte{flagFenced}, s.LAC)
	}
	return binary.AppendVarint([]byte{0}, s.LAC)
}

func (s *State) decode(value []byte) error {
	if len(value) == 0 {
		return fmt.Errorf("%w: empty ledger state", ErrCorrupt)
	}
	s.Fenced, s.Deleted = value[0]&flagFenced != 0, value[0]&flagDeleted != 0
	if !s.Deleted {
		var n int
		if s.LAC, n = binary.Varint(value[1:]); n > 0 && s.Fenced && value[0]&flagTrimmed != 0 {
			s.TrimmedBefore, n = binary.Varint(value[1+n:])
		}
		if n <= 0 || s.TrimmedBefore < 0 {
			return fmt.Errorf("%w: ledger state is cut short", ErrCorrupt)
		}
	}
	return nil
}

// progress is how far Pebble's write-ahead log has come.
type progress struct{ commit uint64 }

func (p progress) encode() []byte {
	return binary.BigEndian.AppendUint64([]byte{formatVersion}, p.commit)
}

func (p *progress) decode(value []byte) error {
	if len(value) > 0 && value[0] != formatVersion {
		return fmt.Errorf("store has format version %d and this program reads %d; upgrade it", value[0], formatVersion)
	}
	if len(value) != 1+8 {
		return fmt.Errorf("%w: commit record has %d bytes", ErrCorrupt, len(value))
	}
	p.commit = binary.BigEndian.Uint64(value[1:])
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
