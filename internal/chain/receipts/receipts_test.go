package receipts

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

func writerID(n int) []byte { return fmt.Appendf(nil, "%0*d", failure.MaxTokenBytes, n) }

// Digests are stored, so a change to the hash would make a repeated call look like another.
func TestDigestsAreXXH3(t *testing.T) {
	const ofNothing, ofABC uint64 = 0x2d06800538d394c2, 0x78af5f94892f3950
	var digest Digest
	digest.Add([]byte("a"))
	digest.Add([]byte("bc"))
	require.Equal(t, ofABC, digest.Sum())
	require.Equal(t, ofABC&math.MaxUint32<<32|ofNothing&math.MaxUint32, Change{Token: []byte("abc")}.digest())
}

func TestStoredWriteIsNeverNew(t *testing.T) {
	type write struct {
		writer   int
		sequence uint64
	}
	random, table := rand.New(rand.NewPCG(1, 1)), NewTable(nil)
	var stored []write
	for offset := range int64(5000) {
		next := write{random.IntN(1 + random.IntN(2*wire.MaxWriters)), uint64(offset)}
		verdict, _ := table.Check(writerID(next.writer), next.sequence, offset)
		require.Equal(t, New, verdict)
		table.Add(writerID(next.writer), &recordsv1.Receipt{Sequence: next.sequence, Offset: offset, Length: 1})
		if stored = append(stored, next); offset%500 == 0 {
			table = NewTable(table.Record())
		}

		earlier := random.Int64N(offset + 1)
		verdict, receipt := table.Check(writerID(stored[earlier].writer), stored[earlier].sequence, earlier)
		require.NotEqual(t, New, verdict)
		if verdict == Duplicate || offset-earlier < wire.MaxUnanswered {
			require.Equal(t, earlier, receipt.GetOffset())
		}
	}
	require.Positive(t, table.Record().ForgottenBefore)
}

func TestLargestTableFitsAnEntryHeader(t *testing.T) {
	table := NewTable(nil)
	for writer := range 2 * wire.MaxWriters {
		for sequence := range uint64(2 * wire.MaxUnanswered) {
			table.Add(writerID(writer), &recordsv1.Receipt{Sequence: math.MaxUint64/2 + 1 + sequence, Offset: math.MaxInt64 / 2, Length: 64 << 20, Digest: math.MaxUint64})
		}
	}
	require.Less(t, proto.Size(table.Record()), entry.MaxHeader-1024)
}
