package tier2

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// forward relays the rest of the stream, from first on, to the gateway that holds
// the segment's tail. The appender fails every later write as it did first.
func (w *writeStream) forward(address string, first *incomingWrite) error {
	defer first.release()
	if rpc.IsForwarded(w.ctx) {
		return &Error{Kind: ErrUnavailable, Segment: w.handle.Name, Detail: "its tail has moved; try again"}
	}
	conn, err := w.server.peers.Get(address)
	if err != nil {
		return w.holderFailed(address, err)
	}
	holder, err := storagev1.NewStorageServiceClient(conn).Write(rpc.Forwarding(w.ctx))
	if err != nil {
		return w.holderFailed(address, err)
	}
	relayed := make(chan error, 1)
	go func() {
		relayed <- w.relayWrites(holder, first)
		_ = holder.CloseSend() // never fails
	}()
	for {
		response, err := holder.Recv()
		if errors.Is(err, io.EOF) {
			return <-relayed
		} else if err != nil {
			return w.holderFailed(address, err)
		}
		if err := w.stream.Send(response); err != nil {
			return err
		}
	}
}

func (w *writeStream) relayWrites(holder storagev1.StorageService_WriteClient, write *incomingWrite) (err error) {
	for handle := handleMessage(w.handle); write != nil; handle = nil {
		if write.data == nil && write.header.Length > 0 {
			return write.err // refused for another reason, such as a shutdown
		}
		err = sendWrite(holder, handle, write.header, write.data...)
		write.release()
		if err != nil {
			return err
		}
		write, err = w.next()
	}
	return err
}

// holderFailed passes on the holder's own verdict, and otherwise asks for a retry.
func (w *writeStream) holderFailed(address string, err error) error {
	if len(status.Convert(err).Details()) > 0 {
		return err
	}
	return &Error{
		Kind: ErrUnavailable, Segment: w.handle.Name, MaybeApplied: true,
		Detail: fmt.Sprintf("the gateway that held its tail, %s, failed: %s", address, status.Convert(err).Message()),
	}
}
