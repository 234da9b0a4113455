package engine

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/cluster"
)

// The store's keys. docs/formats.md describes their values. The keys that commits keep overwriting sort before
// the runs, so an ingested table of runs does not overlap them in the memtable, which would force a flush.
const (
	commitKey      = "c"
	dirIdentityKey = "i"
	statePrefix    = 'l'
	runPrefix      = 'r'
)

// ErrCorrupt means that stored bytes are damaged.
var ErrCorrupt = errors.New("damaged store")

func ledgerKey(prefix byte, ledger uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, runKeySize), prefix), ledger)
}

// runBounds is what a run's key says about it. A run is ascending entries of one ledger in one Pebble value.
//
// Keys sort by their last entry, and a ledger's runs cover disjoint ranges of ids. So the first run whose last
// entry is at least e is the only one that can hold e. The runs' end offsets ascend too, so a byte offset can
// be found from the keys alone.
type runBounds struct {
	first, last int64
	// end is the ledger's length at the last entry.
	end int64
}

const runKeySize = 1 + 4*8

// seekKey returns a key from which SeekGE finds the ledger's first run that ends at or after entry.
func seekKey(ledger uint64, entry int64) []byte {
	return binary.BigEndian.AppendUint64(ledgerKey(runPrefix, ledger), uint64(entry))
}

func (b runBounds) key(ledger uint64) []byte {
	key := binary.BigEndian.AppendUint64(seekKey(ledger, b.last), uint64(b.first))
	return binary.BigEndian.AppendUint64(key, uint64(b.end))
}

// boundsOf decodes a run's key.
func boundsOf(key []byte) runBounds {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(key[1+8*i:])) }
	return runBounds{last: field(1), first: field(2), end: field(3)}
}

// runRange returns iterator bounds that span all of a ledger's runs. Entry ids are not negative, so the first
// byte of an encoded id is below 0x80.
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

// encode returns the value of the ledger's state key. For a deleted ledger that is a tombstone, which has only
// the flags and the identity.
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
	s.Fenced = flags&(flagFenced|flagDeleted) != 0
	s.Deleted = flags&flagDeleted != 0
	if flags&flagIdentity != 0 {
		if len(rest) < 8 {
			return errShortState
		}
		s.Identity = binary.BigEndian.Uint64(rest)
		rest = rest[8:]
	}
	if s.Deleted {
		return nil
	}

	var n int
	s.LAC, n = binary.Varint(rest)
	if n > 0 && s.Fenced && flags&flagTrimmed != 0 {
		s.TrimmedBefore, n = binary.Varint(rest[n:])
	}
	if n <= 0 || s.TrimmedBefore < 0 {
		return errShortState
	}
	return nil
}

// progress is the value of commitKey, which every synced commit overwrites: the commit's number, and the
// store's format version from that commit on. The number counts the synced commits, so that lost writes can be
// noticed: a store that opens with a lower number than its commit mark has lost some.
type progress struct {
	format uint32
	commit uint64
}

func (p progress) encode() []byte {
	return binary.BigEndian.AppendUint64([]byte{byte(p.format)}, p.commit)
}

func (p *progress) decode(value []byte) error {
	if len(value) > 0 && (value[0] < cluster.Format1 || value[0] > cluster.LatestFormat) {
		return fmt.Errorf("store has format version %d and this program reads %d to %d; upgrade it",
			value[0], cluster.Format1, cluster.LatestFormat)
	}
	if len(value) != 1+8 {
		return fmt.Errorf("%w: commit record has %d bytes", ErrCorrupt, len(value))
	}
	p.format = uint32(value[0])
	p.commit = binary.BigEndian.Uint64(value[1:])
	return nil
}

// get passes the value of key to decode. If the key is missing, it does nothing and returns nil.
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
