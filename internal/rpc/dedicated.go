package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/background"
)

// A dedicated connection carries one call at a time, without HTTP/2. grpc-go cuts a message into pieces of 16 KiB,
// copies it three times on its way, and hands it from goroutine to goroutine at each end. On a dedicated connection
// the sender writes a message from its own memory, and the receiver reads it into the memory where it stays.
//
// It has the same port, TLS, headers, messages and statuses as gRPC, and a server runs the same checks and handlers
// for both. docs/architecture.md gives the reasons, and docs/formats.md the format.

// dedicatedMethods are the methods that a dedicated connection may carry. A unary one must be safe to repeat.
var dedicatedMethods = map[string]bool{
	bookiev1.BookieService_Add_FullMethodName:     true,
	bookiev1.BookieService_Read_FullMethodName:    true,
	storagev1.StorageService_Write_FullMethodName: true,
}

// dedicatedPreface is what each side sends first. It is as long as HTTP/2's preface, so a server that knows only gRPC
// refuses it at once. The first byte tells the two apart.
const dedicatedPreface = "DAYBOOK DEDICATED v1\r\n\r\n"

// packetKind says what a packet is. After the prefaces both sides send packets: a kind, a big-endian length of 4 bytes, and a body.
type packetKind byte

const (
	// headersPacket begins a call. It has the headers as a URL's query, with the method under methodHeader.
	headersPacket packetKind = 'H'
	// messagePacket has a request or a reply.
	messagePacket packetKind = 'M'
	// endPacket is empty, and says that a stream's client has no more requests.
	endPacket packetKind = 'E'
	// statusPacket has a google.rpc.Status. It ends a stream, and stands in for the reply of a unary call that has failed.
	statusPacket packetKind = 'S'
	// pingPacket is empty, and is not answered. Both ends of a stream send them.
	pingPacket packetKind = 'P'

	packetPrefixBytes = 5
	methodHeader      = ":path"
	// packetBuffer is the size of a connection's buffers, through which only small packets and the ends of large ones pass.
	packetBuffer = 16 << 10
)

// liveness has the times by which one end of a stream notices that the other has gone.
type liveness struct {
	pingInterval time.Duration
	// silenceTimeout is how long this end waits for the other to send a byte. A server waits as long for a packet to be taken.
	silenceTimeout time.Duration
}

// A server whose handler is not reading learns of a reset only when a write fails, so pings are frequent.
// The timeouts match those of gRPC's keepalive.
var (
	clientLiveness = liveness{pingInterval: 2 * time.Second, silenceTimeout: keepaliveTime + keepaliveTimeout}
	serverLiveness = liveness{pingInterval: 2 * time.Second, silenceTimeout: 3 * (keepaliveTime + keepaliveTimeout)}
)

// ping sends pings until ctx ends or one fails.
func (l liveness) ping(ctx context.Context, send func(...packet) error) {
	for background.Pause(ctx, l.pingInterval) == nil {
		if send(packet{kind: pingPacket}) != nil {
			return
		}
	}
}

func errUnexpected(kind packetKind) error {
	return status.Errorf(codes.Internal, "a packet of kind %q is out of place on a dedicated connection", byte(kind))
}

var errNotCarried = status.Error(codes.Unimplemented, "a dedicated connection carries no headers or trailers from a server")
