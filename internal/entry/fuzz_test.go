package entry

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each input is also tried with a correct checksum, since random inputs would never pass that check.
func FuzzDecode(f *testing.F) {
	f.Add((&Entry{Ledger: 1, ID: 5, LAC: 3, End: 9, Header: []byte("h"), Payload: []byte("abc")}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		body := encoded[min(len(encoded), checksumSize):]
		for _, input := range [][]byte{encoded, append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(body, castagnoli)), body...)} {
			entries, err := DecodeAll(nil, input, 1)
			require.True(t, err == nil || errors.Is(err, ErrCorrupt))
			for _, e := range entries {
				require.True(t, e.LAC >= -1 && e.LAC < e.ID && e.Start() >= 0, e)
				var again Entry
				err := again.decode(e.AppendTo(nil), 1, true)
				require.NoError(t, err)
				again.Raw = e.Raw
				require.Equal(t, e, again)
			}
		}
	})
}
