package logs

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier1"
)

// appendBudget bounds the bytes of the records that a server holds until its ledger client has room for them.
const appendBudget = 32 << 20

// server is one gateway's Log service.
type server struct {
	logv1.UnimplementedLogServiceServer
	store   *Store
	reads   *gateway.Reads
	pacer   *gateway.Pacer
	appends *gateway.Budget
	streams *gateway.Places
}

// Register adds the Log service to a gRPC server.
func Register(registrar grpc.ServiceRegistrar, store *Store, reads *gateway.Reads, pacer *gateway.Pacer) {
	logv1.RegisterLogServiceServer(registrar, &server{
		store: store, reads: reads, pacer: pacer, appends: gateway.NewBudget(appendBudget), streams: gateway.NewLogPlaces(),
	})
}

func handleOf(m *logv1.Handle) Handle {
	return Handle{Name: m.GetName(), Incarnation: m.GetIncarnation(), Epoch: m.GetEpoch()}
}

func infoMessage(i tier1.Info) *logv1.LogInfo {
	return &logv1.LogInfo{
		Name:          i.Name,
		Incarnation:   i.Incarnation,
		Epoch:         i.Epoch,
		FirstAddress:  i.FirstAddress,
		NextAddress:   i.NextAddress,
		Disabled:      i.Disabled,
		Quorum:        wire.LogQuorum(i.Quorum),
		Pool:          i.Pool,
		Ledgers:       i.Ledgers,
		CreatedUnixMs: i.Created.UnixMilli(),
		RolloverBytes: i.RolloverBytes,
	}
}

func (s *server) Open(ctx context.Context, request *logv1.OpenRequest) (*logv1.OpenResponse, error) {
	handle, next, err := s.store.Open(ctx, request.Name, tier1.OpenOptions{
		MustExist:     request.MustExist,
		Quorum:        wire.Quorum(request.Quorum),
		Pool:          request.Pool,
		RolloverBytes: request.RolloverBytes,
		Token:         request.Token,
	})
	message := &logv1.Handle{Name: handle.Name, Incarnation: handle.Incarnation, Epoch: handle.Epoch}
	return &logv1.OpenResponse{Handle: message, NextAddress: next}, failure.Status(err)
}

func (s *server) Truncate(ctx context.Context, request *logv1.TruncateRequest) (*logv1.TruncateResponse, error) {
	return &logv1.TruncateResponse{}, failure.Status(s.store.Truncate(ctx, handleOf(request.Handle), request.Address))
}

func (s *server) Disable(ctx context.Context, request *logv1.DisableRequest) (*logv1.DisableResponse, error) {
	return &logv1.DisableResponse{}, failure.Status(s.store.Disable(ctx, handleOf(request.Handle)))
}

func (s *server) Enable(ctx context.Context, request *logv1.EnableRequest) (*logv1.EnableResponse, error) {
	return &logv1.EnableResponse{}, failure.Status(s.store.Enable(ctx, request.Name))
}

func (s *server) Delete(ctx context.Context, request *logv1.DeleteRequest) (*logv1.DeleteResponse, error) {
	return &logv1.DeleteResponse{}, failure.Status(s.store.Delete(ctx, request.Name, request.Incarnation))
}

func (s *server) Info(ctx context.Context, request *logv1.InfoRequest) (*logv1.InfoResponse, error) {
	info, err := s.store.Info(ctx, request.Name)
	return &logv1.InfoResponse{Info: infoMessage(info)}, failure.Status(err)
}

func (s *server) List(ctx context.Context, request *logv1.ListRequest) (*logv1.ListResponse, error) {
	page, next, err := s.store.List(ctx, request.Prefix, request.After, int(request.Limit))
	response := &logv1.ListResponse{NextAfter: next}
	for _, info := range page {
		response.Logs = append(response.Logs, infoMessage(info))
	}
	return response, failure.Status(err)
}

func (s *server) Read(request *logv1.ReadRequest, stream logv1.LogService_ReadServer) error {
	return s.reads.Serve(stream, failure.Log(request.Name), request.Follow, func(ctx context.Context) (gateway.Cursor, error) {
		cursor, err := s.store.NewCursor(ctx, request.Name, request.Incarnation, request.FromAddress, request.KnownStart)
		return framer{cursor}, err
	})
}

// framer is the gateway.Cursor of a log.
type framer struct{ *Cursor }

func (f framer) Take(records [][]byte) (rpc.Tracked, int64) {
	response := &logv1.ReadResponse{Incarnation: f.HeadID(), FirstAddress: f.Position(), Records: records}
	f.Discard(int64(len(records)))
	return rpc.Tracked{Message: response}, int64(len(records))
}

// Append serves one append stream. Each response has the address below which all records are durable.
// The first is sent before any record is taken, and so tells the client where to resume.
func (s *server) Append(stream logv1.LogService_AppendServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	if first.Handle == nil || len(first.Records) > 0 {
		return failure.Status(errorf(failure.ErrInvalidArgument, first.Handle.GetName(), "a stream starts with a handle and no records"))
	}
	leave, err := s.streams.Enter(stream.Context(), failure.Log(first.Handle.Name))
	if err != nil {
		return failure.Status(err)
	}
	defer leave()
	appender, err := s.store.NewAppender(stream.Context(), handleOf(first.Handle))
	if err != nil {
		return failure.Status(err)
	}
	defer appender.Close()

	durable := appender.Next()
	timer := &appendTimer{pacer: s.pacer, durable: durable}
	inputEnded := make(chan error, 1)
	go func() {
		inputEnded <- s.receive(stream, appender, timer)
		// However the input ended, the records taken so far are acknowledged first. Await then fails with ErrClosed.
		appender.Close()
	}()
	for {
		if err := stream.Send(&logv1.AppendResponse{NextAddress: durable}); err != nil {
			return failure.Status(err)
		}
		durable, err = appender.Await(stream.Context(), durable)
		if errors.Is(err, tier1.ErrClosed) {
			return failure.Status(<-inputEnded)
		}
		if err != nil {
			return failure.Status(err)
		}
		timer.noteDurable(durable)
	}
}

// receive appends the stream's records until the client has sent all, or one is refused.
func (s *server) receive(stream logv1.LogService_AppendServer, appender *Appender, timer *appendTimer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		timer.noteRequest(request)
		if err := s.append(stream.Context(), appender, request); err != nil {
			return err
		}
	}
}

func (s *server) append(ctx context.Context, appender *Appender, request *logv1.AppendRequest) error {
	log := appender.log
	if len(request.Records) > wire.MaxBatchRecords {
		return log.Errorf(failure.ErrTooLarge, "a message has %d records, and the limit is %d", len(request.Records), wire.MaxBatchRecords)
	}
	if next := appender.Next(); request.FirstAddress != next {
		refusal := log.Errorf(failure.ErrBadOffset, "the next record gets address %d, not %d", next, request.FirstAddress)
		refusal.Offset = request.FirstAddress
		refusal.Length = next
		return refusal
	}

	var cost int64
	for _, record := range request.Records {
		cost += int64(len(record)) + wire.RecordOverhead
	}
	if err := s.appends.Acquire(ctx, log, cost); err != nil {
		return err
	}
	defer s.appends.Release(cost)
	_, err := appender.Append(ctx, request.Records...)
	return err
}
