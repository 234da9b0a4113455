package tier1

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// appendBudget bounds the records that a server holds until its ledger client has room.
const appendBudget = 32 << 20

// server is one gateway's Log service.
type server struct {
	logv1.UnimplementedLogServiceServer
	store   *Store
	reads   *failover.Reads
	appends *failover.Budget
}

// RegisterServer adds the Log service to a gRPC server, which must accept messages of 6 MiB.
func RegisterServer(registrar grpc.ServiceRegistrar, store *Store) {
	logv1.RegisterLogServiceServer(registrar, &server{store: store, reads: failover.NewReads(), appends: failover.NewBudget(appendBudget)})
}

func (s *server) Open(ctx context.Context, request *logv1.OpenRequest) (*logv1.OpenResponse, error) {
	handle, next, err := s.store.Open(ctx, request.Name, OpenOptions{
		MustExist: request.MustExist, Quorum: quorumOf(request.Quorum), Pool: request.Pool, RolloverBytes: request.RolloverBytes, Token: request.Token,
	})
	return &logv1.OpenResponse{Handle: handleMessage(handle), NextAddress: next}, failure.Status(err)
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
	logs := make([]*logv1.LogInfo, len(page))
	for i, info := range page {
		logs[i] = infoMessage(info)
	}
	return &logv1.ListResponse{Logs: logs, NextAfter: next}, failure.Status(err)
}

func (s *server) Read(request *logv1.ReadRequest, stream logv1.LogService_ReadServer) error {
	cursor, err := s.store.NewCursor(stream.Context(), request.Name, request.Incarnation, request.FromAddress)
	if err != nil {
		return failure.Status(err)
	}
	return failover.Stream(stream.Context(), s.reads, failure.Log(request.Name), cursor, request.Follow, func(records []Record) error {
		response := &logv1.ReadResponse{Incarnation: cursor.head.ID, FirstAddress: cursor.address - int64(len(records))}
		for _, record := range records {
			response.Records = append(response.Records, record.Data)
		}
		return stream.Send(response)
	})
}

func (s *server) Append(stream logv1.LogService_AppendServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if first.Handle == nil || len(first.Records) > 0 {
		return failure.Status(failure.Log(first.Handle.GetName()).Errorf(ErrInvalidArgument, "a stream starts with a handle and no records"))
	}
	appender, err := s.store.NewAppender(stream.Context(), handleOf(first.Handle))
	if err != nil {
		return failure.Status(err)
	}
	defer appender.Close()
	// Closing the appender answers what it has taken, whatever ends the input.
	durable, inputEnded := appender.Next(), make(chan error, 1)
	go func() {
		inputEnded <- s.receive(stream, appender)
		appender.Close()
	}()
	for err == nil {
		if err = stream.Send(&logv1.AppendResponse{NextAddress: durable}); err == nil {
			durable, err = appender.Await(stream.Context(), durable)
		}
	}
	if errors.Is(err, ErrClosed) {
		err = <-inputEnded
	}
	return failure.Status(err)
}

func (s *server) receive(stream logv1.LogService_AppendServer, appender *Appender) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = s.append(stream.Context(), appender, request)
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) append(ctx context.Context, appender *Appender, request *logv1.AppendRequest) error {
	if len(request.Records) > batchRecords {
		return appender.log.Errorf(ErrTooLarge, "a message has %d records, and the limit is %d", len(request.Records), batchRecords)
	}
	if next := appender.Next(); request.FirstAddress != next {
		refusal := appender.log.Errorf(ErrBadOffset, "the next record gets address %d, not %d", next, request.FirstAddress)
		refusal.Offset, refusal.Length = request.FirstAddress, next
		return refusal
	}
	var cost int64
	for _, record := range request.Records {
		cost += int64(len(record)) + recordCost
	}
	if err := s.appends.Admit(ctx, appender.log, cost); err != nil {
		return err
	}
	defer s.appends.Release(cost)
	_, err := appender.Append(ctx, request.Records...)
	return err
}
