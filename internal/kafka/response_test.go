package kafka

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFetchResponseInPiecesIsWhatKmsgEncodes(t *testing.T) {
	for _, version := range []int16{4, 11, 12} {
		response := &kmsg.FetchResponse{Version: version}
		for _, sizes := range [][]int{{bulkBytes, 0, 10}, {}, {1 << 20, bulkBytes + 1}} {
			fetched := kmsg.FetchResponseTopic{Topic: "t"}
			for i, size := range sizes {
				fetched.Partitions = append(fetched.Partitions, kmsg.FetchResponseTopicPartition{RecordBatches: bytes.Repeat([]byte{byte(i)}, size)})
			}
			response.Topics = append(response.Topics, fetched)
		}
		want := response.AppendTo(nil)
		pieces := encodeResponse(7, response)
		require.Len(t, pieces, 10)
		frame := slices.Concat(pieces...)
		require.EqualValues(t, len(frame)-4, binary.BigEndian.Uint32(frame))
		require.True(t, bytes.HasSuffix(frame, want))
		require.InDelta(t, 8.5, len(frame)-len(want), 0.5)
	}
}
