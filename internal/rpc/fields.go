package rpc

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxRequestFields bounds what a request takes once decoded: a field can be two
// bytes on the wire, and a hundred in memory.
const maxRequestFields = 1 << 17

var errTooManyFields = fmt.Errorf("a request has at most %d fields; split it", maxRequestFields)

func checkFields(encoded []byte, message protoreflect.MessageDescriptor) error {
	if len(encoded) > 2*maxRequestFields && strings.HasSuffix(string(message.Name()), "Request") && countFields(encoded, message) > maxRequestFields {
		return errTooManyFields
	}
	return nil
}

// countFields stops at what is malformed, which decoding then reports.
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
