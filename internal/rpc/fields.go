package rpc

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxRequestFields bounds the memory that a request takes once it is decoded. The limit on a message's
// size does not: a field can take two bytes on the wire, and a hundred in memory.
const maxRequestFields = 1 << 17

var errTooManyFields = fmt.Errorf("a request has at most %d fields; split it", maxRequestFields)

// checkFields refuses an encoded request that has too many fields. Replies are not checked.
func checkFields(encoded []byte, message proto.Message) error {
	// A field takes at least two bytes, so a short message needs no counting.
	if len(encoded) <= 2*maxRequestFields {
		return nil
	}
	descriptor := message.ProtoReflect().Descriptor()
	if strings.HasSuffix(string(descriptor.Name()), "Request") && countFields(encoded, descriptor) > maxRequestFields {
		return errTooManyFields
	}
	return nil
}

// countFields counts the fields of a message and of those nested in it. It stops once it is
// past the limit, or at malformed input, which decoding then reports.
func countFields(encoded []byte, message protoreflect.MessageDescriptor) (count int) {
	for ; count <= maxRequestFields; count++ {
		number, wireType, size := protowire.ConsumeField(encoded)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(encoded)
			content, _ := protowire.ConsumeBytes(encoded[tagSize:])
			count += countFields(content, field.Message())
		}
		encoded = encoded[size:]
	}
	return count
}
