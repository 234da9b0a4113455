package kafka

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// bulkBytes is the size from which a partition's records are sent from where they lie, and not copied into the frame.
const bulkBytes = 16 << 10

// placeholder stands in for such records while kmsg, which can only copy, encodes a response. It is random and never
// sent, so no client can put it into a name or a record.
var placeholder = []byte(rand.Text())

// encodeResponse returns a response's frame, in pieces. It may change the response.
func encodeResponse(correlationID int32, response kmsg.Response) (pieces [][]byte) {
	bulk, copied := takeBulk(response)
	frame := kbin.AppendInt32(make([]byte, 4, 512+copied), correlationID)
	// A flexible response's header ends with a count of tagged fields. ApiVersions is the exception, because
	// a client reads that response before it knows which header versions the broker has.
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		frame = append(frame, 0)
	}
	frame = response.AppendTo(frame)

	lengthPrefix := func(field []byte) []byte {
		if response.IsFlexible() {
			return kbin.AppendUvarint(nil, uint32(len(field))+1)
		}
		return kbin.AppendInt32(nil, int32(len(field)))
	}
	rest := frame
	for _, records := range bulk {
		var before []byte
		before, rest, _ = bytes.Cut(rest, append(lengthPrefix(placeholder), placeholder...))
		pieces = append(pieces, before, lengthPrefix(records), records)
	}
	pieces = append(pieces, rest)

	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	binary.BigEndian.PutUint32(frame, uint32(size-4))
	return pieces
}

// takeBulk replaces the large records of a fetch's response with the placeholder, and returns them in order.
// copied is about the size of what is left.
func takeBulk(response kmsg.Response) (bulk [][]byte, copied int) {
	const partitionFields = 64
	fetched, isFetch := response.(*kmsg.FetchResponse)
	if !isFetch {
		return nil, 0
	}
	for _, t := range fetched.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if len(p.RecordBatches) >= bulkBytes {
				bulk = append(bulk, p.RecordBatches)
				p.RecordBatches = placeholder
			}
			copied += partitionFields + len(p.RecordBatches)
		}
	}
	return bulk, copied
}
