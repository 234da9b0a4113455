// Package entry encodes ledger entries. The writer encodes an entry once, and the same checksummed bytes are
// sent, stored by the bookies, copied by repair and read back. An encoding has, in order:
//
//   - a big-endian CRC32C of all that follows, and a version byte
//   - six uvarints: the ledger's id, the entry's id, that id minus the LAC, End, and the lengths of the header
//     and the payload
//   - the header and the payload
//
// An encoding gives its own length, so several can be concatenated without framing.
package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
)

const (
	// MaxPayload is the largest payload of an entry.
	MaxPayload = 4 << 20
	// MaxHeader is the largest header of an entry.
	MaxHeader = 64 << 10

	formatVersion = 1
	checksumSize  = 4
	fields        = 6
	maxOverhead   = checksumSize + 1 + fields*binary.MaxVarintLen64
)

// ErrCorrupt means that an encoding is malformed, fails its checksum, or belongs to another ledger.
var ErrCorrupt = errors.New("corrupt entry")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Entry is one record of a ledger.
type Entry struct {
	Ledger uint64
	ID     int64
	// LAC is the writer's last-add-confirmed when it made the entry. It is always below ID.
	LAC int64
	// End is the ledger's length including this entry: the sum of the payload lengths so far.
	End int64
	// Header belongs to the layer above, and does not count towards End.
	Header  []byte
	Payload []byte
	// Raw is the whole encoding. Decoding sets it, and AppendTo ignores it.
	Raw []byte
}

// Start is the ledger offset of the payload's first byte.
func (e *Entry) Start() int64 { return e.End - int64(len(e.Payload)) }

// MaxSize is an upper bound on the length of the encoding.
func (e *Entry) MaxSize() int { return maxOverhead + len(e.Header) + len(e.Payload) }

// AppendTo appends the encoding to buf.
func (e *Entry) AppendTo(buf []byte) []byte {
	start := len(buf)
	buf = append(buf, 0, 0, 0, 0, formatVersion)
	for _, field := range [fields]uint64{
		e.Ledger, uint64(e.ID), uint64(e.ID - e.LAC), uint64(e.End), uint64(len(e.Header)), uint64(len(e.Payload)),
	} {
		buf = binary.AppendUvarint(buf, field)
	}
	buf = append(append(buf, e.Header...), e.Payload...)
	binary.BigEndian.PutUint32(buf[start:], crc32.Checksum(buf[start+checksumSize:], castagnoli))
	return buf
}

// decode is parse for an entry that must belong to ledger.
func (e *Entry) decode(buf []byte, ledger uint64, checksum bool) error {
	err := e.parse(buf, checksum)
	if err == nil && e.Ledger != ledger {
		return fmt.Errorf("%w: belongs to ledger %d, not %d", ErrCorrupt, e.Ledger, ledger)
	}
	return err
}

// parse parses the entry at the start of buf, and verifies its CRC if checksum is set. e then points into buf.
func (e *Entry) parse(buf []byte, checksum bool) error {
	if len(buf) <= checksumSize || buf[checksumSize] != formatVersion {
		return fmt.Errorf("%w: no known format version", ErrCorrupt)
	}

	var field [fields]uint64
	at := checksumSize + 1
	for i := range field {
		value, n := binary.Uvarint(buf[at:])
		if n <= 0 {
			return fmt.Errorf("%w: cut short", ErrCorrupt)
		}
		field[i] = value
		at += n
	}

	ledgerID, id, sinceLAC, end, headerLen, payloadLen := field[0], field[1], field[2], field[3], field[4], field[5]
	if headerLen > MaxHeader || payloadLen > MaxPayload || headerLen+payloadLen > uint64(len(buf)-at) {
		return fmt.Errorf("%w: impossible size", ErrCorrupt)
	}
	payloadAt := at + int(headerLen)
	size := payloadAt + int(payloadLen)
	if checksum && crc32.Checksum(buf[checksumSize:size], castagnoli) != binary.BigEndian.Uint32(buf) {
		return fmt.Errorf("%w: checksum mismatch", ErrCorrupt)
	}
	if id >= math.MaxInt64 || sinceLAC == 0 || sinceLAC > id+1 || end > math.MaxInt64 || end < payloadLen {
		return fmt.Errorf("%w: impossible position", ErrCorrupt)
	}
	e.Ledger, e.ID, e.LAC, e.End = ledgerID, int64(id), int64(id)-int64(sinceLAC), int64(end)
	e.Header, e.Payload, e.Raw = buf[at:payloadAt:payloadAt], buf[payloadAt:size:size], buf[:size]
	return nil
}

// DecodeAll verifies the concatenated entries in buf, which must belong to ledger, and appends them to entries.
// They point into buf. With an error it still returns the entries that precede the damage.
func DecodeAll(entries []Entry, buf []byte, ledger uint64) ([]Entry, error) {
	return decodeAll(entries, buf, ledger, true)
}

// SplitAll is DecodeAll without verifying the checksums, for bytes that this process has just verified.
func SplitAll(entries []Entry, buf []byte, ledger uint64) ([]Entry, error) {
	return decodeAll(entries, buf, ledger, false)
}

func decodeAll(entries []Entry, buf []byte, ledger uint64, checksum bool) ([]Entry, error) {
	for len(buf) > 0 {
		n := len(entries)
		entries = slices.Grow(entries, 1)[:n+1]
		if err := entries[n].decode(buf, ledger, checksum); err != nil {
			return entries[:n], err
		}
		size := len(entries[n].Raw)
		buf = buf[size:]
		if len(entries) == cap(entries) {
			// Grow once, guessing that the remaining entries have the size of this one.
			entries = slices.Grow(entries, min((len(buf)+size-1)/size, 4096))
		}
	}
	return entries, nil
}

// AppendPiece adds the encoded entry raw to pieces, a list of slices that each hold whole entries. If raw
// directly follows the last piece in memory, that piece is extended instead. Neighbouring entries thus travel
// as one protobuf field, without being copied together.
func AppendPiece(pieces [][]byte, raw []byte) [][]byte {
	if n := len(pieces); n > 0 {
		if joined, ok := Join(pieces[n-1], raw); ok {
			pieces[n-1] = joined
			return pieces
		}
	}
	return append(pieces, raw)
}

// Join returns two pieces as one, if the second directly follows the first in memory.
func Join(first, second []byte) (joined []byte, ok bool) {
	spare := first[len(first):cap(first)]
	if len(second) == 0 || len(spare) < len(second) || &spare[0] != &second[0] {
		return nil, false
	}
	return first[:len(first)+len(second)], true
}
