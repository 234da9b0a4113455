package tier1

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// appendProtocol is how a Log's pipeline speaks to a gateway. A gateway ends all earlier streams of
// the log before it answers a new one. So its first answer tells exactly which records are stored,
// and the others can be sent again without being stored twice.
type appendProtocol struct {
	log *Log
	// ctx is the pipeline's. If it has ended while records are pending, Log.Close has stopped waiting for them.
	ctx context.Context
	// durable is the address of the oldest pending record. Only the pipeline's receiving goroutine uses it.
	durable int64
}

func (p *appendProtocol) subject() failure.Subject { return failure.Log(p.log.handle.GetName()) }

func (p *appendProtocol) Connect(ctx context.Context, conn grpc.ClientConnInterface) (failover.Stream[pendingRecord], *failover.Answer, error) {
	call, err := logv1.NewLogServiceClient(conn).Append(ctx)
	if err != nil {
		return nil, nil, err
	}
	_ = call.Send(&logv1.AppendRequest{Handle: p.log.handle}) // if this fails, Receive gets the status
	stream := &appendStream{LogService_AppendClient: call, protocol: p}
	stored, err := stream.Receive()
	if err != nil {
		return nil, nil, err
	}
	stream.next = stored.Position + int64(stored.Count)
	return stream, &stored, nil
}

func (p *appendProtocol) BatchSize(unsent []pendingRecord) int {
	size := 0
	for i, record := range unsent {
		if size >= rpc.FrameBytes || i == wire.MaxBatchRecords {
			return i
		}
		size += len(record.data)
	}
	return len(unsent)
}

func (p *appendProtocol) Acknowledged(records []pendingRecord, first int64) {
	p.durable = first + int64(len(records))
	p.log.acknowledge(records, first)
}

func (p *appendProtocol) BadAnswer(answer failover.Answer, limit int) error {
	return p.subject().Errorf(ErrCorrupt, "it ends before address %d, and this owner's records before one from %d to %d",
		answer.Position+int64(answer.Count), p.durable, p.durable+int64(limit))
}

func (p *appendProtocol) Refused(err error) bool {
	refusal, answered := failure.FromStatus(err)
	return answered && !refusal.MaybeApplied
}

func (p *appendProtocol) Explain(err error, _ []pendingRecord, maybeStored bool) error {
	err = failover.TypedError(p.subject(), err)
	if p.ctx.Err() != nil {
		err = p.subject().Errorf(ErrUnavailable, "it was closed before its records were acknowledged")
	}
	if typed, ok := errors.AsType[*Error](err); ok {
		typed.MaybeApplied = maybeStored
	}
	return err
}

func (p *appendProtocol) Failed(records []pendingRecord, err error) { p.log.fail(records, err) }

// appendStream is one Append call.
type appendStream struct {
	logv1.LogService_AppendClient
	protocol *appendProtocol
	// next is the address of the next record to send.
	next int64
}

func (s *appendStream) Send(batch []pendingRecord) error {
	request := &logv1.AppendRequest{FirstAddress: s.next, Records: make([][]byte, len(batch))}
	for i, record := range batch {
		request.Records[i] = record.data
	}
	s.next += int64(len(batch))
	return s.LogService_AppendClient.Send(request)
}

// Receive turns the server's answer, an address below which all is durable, into a count of pending records.
func (s *appendStream) Receive() (failover.Answer, error) {
	response, err := s.Recv()
	if err != nil {
		return failover.Answer{}, err
	}
	durable := s.protocol.durable
	return failover.Answer{Count: int(response.NextAddress - durable), Position: durable}, nil
}
