package segments

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier2"
)

// forward relays the rest of the stream to the gateway that holds the segment's tail, and relays the answers
// back. first is the write that the store has refused with a HeldElsewhereError. Later writes are still
// submitted to this gateway's store. An Appender repeats its failure, so they all come back with the same
// error, in order, and are relayed then.
func (w *writeStream) forward(address string, first *incomingWrite) error {
	defer first.release()
	// A stream is forwarded only once, so that two gateways cannot pass it back and forth.
	if rpc.IsForwarded(w.ctx) {
		return w.segment.Errorf(tier2.ErrUnavailable, "its tail has moved; try again")
	}
	var own error
	err := w.server.tails.Monitor().Run(w.ctx, address, func(ctx context.Context) (err error) {
		own, err = w.relay(ctx, address, first)
		return err
	})
	if err != nil {
		return w.holderFailed(address, err)
	}
	return own
}

// relay runs the stream to the holder until either side ends it. It returns this gateway's or the client's failure,
// or else the holder's.
func (w *writeStream) relay(ctx context.Context, address string, first *incomingWrite) (own, holderErr error) {
	conn, err := w.server.tails.Peers().Get(address)
	if err != nil {
		return nil, err
	}
	holder, err := storagev1.NewStorageServiceClient(conn).Write(rpc.Forwarding(ctx))
	if err != nil {
		return nil, err
	}
	relayed := make(chan error, 1)
	go func() {
		relayed <- w.relayWrites(holder, first)
		_ = holder.CloseSend() // never fails
	}()

	for {
		response, err := holder.Recv()
		if errors.Is(err, io.EOF) {
			return <-relayed, nil
		}
		if err != nil {
			return nil, err
		}
		response.Holder = address
		if err := w.stream.Send(response); err != nil {
			return err, nil
		}
	}
}

// relayWrites sends write, and all after it, to the holder.
func (w *writeStream) relayWrites(holder storagev1.StorageService_WriteClient, write *incomingWrite) error {
	handle := handleMessage(w.handle)
	for {
		if write.data == nil && write.header.Length > 0 {
			return write.err // its data is freed, so it was refused for another reason, such as a shutdown
		}
		err := wire.SendWrite(holder, handle, write.header, write.data...)
		write.release()
		if err != nil {
			return err
		}
		handle = nil

		write, err = w.nextFinished()
		if write == nil {
			return err
		}
	}
}

// holderFailed passes on a refusal that the holder has made. Any other failure tells the client to try again.
func (w *writeStream) holderFailed(address string, err error) error {
	failed := status.Convert(err)
	if len(failed.Details()) > 0 {
		return err
	}
	unavailable := w.segment.Errorf(tier2.ErrUnavailable, "the gateway that held its tail, %s, failed: %s", address, failed.Message())
	unavailable.MaybeApplied = true
	return unavailable
}
