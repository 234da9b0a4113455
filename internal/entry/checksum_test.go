package entry

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDerivedChecksumIsThatOfTheBytes(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	payload := make([]byte, MaxPayload)
	_, _ = source.Read(payload)
	for range 200 {
		var entries []byte
		for id := range random.Int64N(4) {
			size := random.IntN(1 + MaxPayload>>random.IntN(12))
			e := Entry{Ledger: 7, ID: id, LAC: -1, End: MaxPayload, Header: payload[:random.IntN(40)], Payload: payload[MaxPayload-size:]}
			entries = e.AppendTo(entries)
		}
		before := random.Uint32()
		require.Equal(t, crc32.Update(before, castagnoli, entries), UpdateChecksum(before, entries))
	}
}

func TestDerivedChecksumDoesNotCoverUpLaterDamage(t *testing.T) {
	raw := (&Entry{LAC: -1, End: largeBytes, Payload: make([]byte, largeBytes)}).AppendTo(nil)
	intact := crc32.Checksum(raw, castagnoli)
	raw[len(raw)-1]++
	require.Equal(t, intact, UpdateChecksum(0, raw))
}
