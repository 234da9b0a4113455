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

// decode parses the entry at the start of buf, which must belong to ledger, and verifies its CRC if checksum is
// set. The result points into buf.
func decode(buf []byte, ledger uint64, checksum bool) (Entry, error) {
	if len(buf) <= checksumSize || buf[checksumSize] != formatVersion {
		return Entry{}, fmt.Errorf("%w: no known format version", ErrCorrupt)
	}

	var field [fields]uint64
	at := checksumSize + 1
	for i := range field {
		value, n := binary.Uvarint(buf[at:])
		if n <= 0 {
			return Entry{}, fmt.Errorf("%w: cut short", ErrCorrupt)
		}
		field[i] = value
		at += n
	}

	ledgerID, id, sinceLAC, end, headerLen, payloadLen := field[0], field[1], field[2], field[3], field[4], field[5]
	if headerLen > MaxHeader || payloadLen > MaxPayload || headerLen+payloadLen > uint64(len(buf)-at) {
		return Entry{}, fmt.Errorf("%w: impossible size", ErrCorrupt)
	}
	payloadAt := at + int(headerLen)
	size := payloadAt + int(payloadLen)
	if checksum && crc32.Checksum(buf[checksumSize:size], castagnoli) != binary.BigEndian.Uint32(buf) {
		return Entry{}, fmt.Errorf("%w: checksum mismatch", ErrCorrupt)
	}
	if ledgerID != ledger {
		return Entry{}, fmt.Errorf("%w: belongs to ledger %d, not %d", ErrCorrupt, ledgerID, ledger)
	}
	if id >= math.MaxInt64 || sinceLAC == 0 || sinceLAC > id+1 || end > math.MaxInt64 || end < payloadLen {
		return Entry{}, fmt.Errorf("%w: impossible position", ErrCorrupt)
	}
	return Entry{
		Ledger: ledgerID, ID: int64(id), LAC: int64(id) - int64(sinceLAC), End: int64(end),
		Header: buf[at:payloadAt:payloadAt], Payload: buf[payloadAt:size:size], Raw: buf[:size],
	}, nil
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
		e, err := decode(buf, ledger, checksum)
		if err != nil {
			return entries, err
		}
		if len(entries) == cap(entries) {
			// Grow once, guessing that the remaining entries have the size of this one.
			entries = slices.Grow(entries, min(len(buf)/len(e.Raw)+1, 4096))
		}
		entries = append(entries, e)
		buf = buf[len(e.Raw):]
	}
	return entries, nil
}

// AppendPiece adds the encoded entry raw to pieces, a list of slices that each hold whole entries. If raw
// directly follows the last piece in memory, that piece is extended instead. Neighbouring entries thus travel
// as one protobuf field, without being copied together.
func AppendPiece(pieces [][]byte, raw []byte) [][]byte {
	if n := len(pieces); n > 0 && len(raw) > 0 {
		last := pieces[n-1]
		if spare := last[len(last):cap(last)]; len(spare) >= len(raw) && &spare[0] == &raw[0] {
			pieces[n-1] = last[:len(last)+len(raw)]
			return pieces
		}
	}
	return append(pieces, raw)
}
