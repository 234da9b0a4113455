package entry

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
)

var sample = Entry{Ledger: 300, ID: 7, LAC: 4, End: 5 << 32, Header: []byte("h"), Payload: []byte("payload")}

func TestEncodingIsStable(t *testing.T) {
	raw := sample.AppendTo(nil)
	require.Equal(t, "94a13ef5"+"01"+"ac02"+"07"+"03"+"8080808050"+"01"+"07"+"68"+"7061796c6f6164", hex.EncodeToString(raw))
	want := sample
	want.Raw = raw
	var decoded Entry
	err := decoded.decode(raw, 300, true)
	require.NoError(t, err)
	require.Equal(t, want, decoded)
}

func TestChecksumCoversEveryField(t *testing.T) {
	raw := sample.AppendTo(nil)
	for bit := range 8 * len(raw) {
		damaged := bytes.Clone(raw)
		damaged[bit/8] ^= 1 << (bit % 8)
		err := new(Entry).decode(damaged, 300, true)
		require.ErrorIs(t, err, ErrCorrupt, "bit %d", bit)
		err = new(Entry).decode(raw[:bit/8], 300, true)
		require.ErrorIs(t, err, ErrCorrupt, "cut to %d bytes", bit/8)
	}
}

func TestImpossibleFieldsAreRefusedDespiteAValidChecksum(t *testing.T) {
	for name, e := range map[string]Entry{
		"another ledger":     {Ledger: 2, LAC: -1},
		"confirms itself":    {Ledger: 1, ID: 3, LAC: 3},
		"LAC below -1":       {Ledger: 1, ID: 3, LAC: -2},
		"negative id":        {Ledger: 1, ID: -5, LAC: -6},
		"starts before zero": {Ledger: 1, LAC: -1, End: 1, Payload: []byte("ab")},
		"too large":          {Ledger: 1, LAC: -1, End: 1 << 30, Payload: make([]byte, MaxPayload+1)},
	} {
		err := new(Entry).decode(e.AppendTo(nil), 1, true)
		require.ErrorIs(t, err, ErrCorrupt, name)
	}
}

func TestAppendPieceJoinsOnlyNeighbours(t *testing.T) {
	memory := []byte("abcdef")
	var pieces [][]byte
	for _, raw := range [][]byte{memory[0:1], memory[1:3], memory[4:6], []byte("g")} {
		pieces = AppendPiece(pieces, raw)
	}
	require.Equal(t, [][]byte{[]byte("abc"), []byte("ef"), []byte("g")}, pieces)
}
