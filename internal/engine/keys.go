package engine

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/cluster"
)

// The keys of the main store. docs/formats.md describes their values.
const (
	commitKey      = "c"
	dirIdentityKey = "i"
	statePrefix    = 'l'
	pendingPrefix  = 'p'
	runPrefix      = 'r'
	tablePrefix    = 't'
	usePrefix      = 'u'
	wastePrefix    = 'w'
	indexPrefix    = 'x'
)

// ErrCorrupt means that stored bytes are damaged.
var ErrCorrupt = errors.New("damaged store")

func ledgerKey(prefix byte, ledger uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, runKeySize), prefix), ledger)
}

// runBounds describes a run, which is ascending entries of one ledger that are stored together. The key of a keyed
// run holds its bounds, and the key of an index row holds those of all the row's runs together.
//
// Keys sort by their last entry, and a ledger's runs cover disjoint ranges of ids. So the first run whose last
// entry is at least e is the only one that can hold e. The runs' end offsets ascend too, so a byte offset can
// be found from the bounds alone.
type runBounds struct {
	first, last int64
	// end is the ledger's length at the last entry.
	end int64
}

const runKeySize = 1 + 4*8

// seekKey returns a key from which SeekGE finds the ledger's first keyed run, or index row, that ends at or after entry.
func seekKey(prefix byte, ledger uint64, entry int64) []byte {
	return binary.BigEndian.AppendUint64(ledgerKey(prefix, ledger), uint64(entry))
}

func (b runBounds) key(prefix byte, ledger uint64) []byte {
	key := binary.BigEndian.AppendUint64(seekKey(prefix, ledger, b.last), uint64(b.first))
	return binary.BigEndian.AppendUint64(key, uint64(b.end))
}

// boundsOf decodes the key of a keyed run or of an index row.
func boundsOf(key []byte) runBounds {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(key[1+8*i:])) }
	return runBounds{last: field(1), first: field(2), end: field(3)}
}

// ledgerRange returns iterator bounds that span all of a ledger's keyed runs, or index rows. Entry ids are not negative,
// so the first byte of an encoded id is below 0x80.
func ledgerRange(prefix byte, ledger uint64) *pebble.IterOptions {
	return &pebble.IterOptions{
		LowerBound: ledgerKey(prefix, ledger),
		UpperBound: append(ledgerKey(prefix, ledger), 0x80),
	}
}

// prefixRange returns iterator bounds that span all keys with a prefix.
func prefixRange(prefix byte) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: []byte{prefix}, UpperBound: []byte{prefix + 1}}
}

// hasKey reports whether the store has a key within bounds.
func hasKey(db *pebble.DB, bounds *pebble.IterOptions) (bool, error) {
	keys, err := db.NewIter(bounds)
	if err != nil {
		return false, err
	}
	found := keys.First()
	return found, keys.Close()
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
