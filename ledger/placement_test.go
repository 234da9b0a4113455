package ledger_test

import (
	"context"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/ledger"
)

func TestOneBrokenConnectionDoesNotMakeABookieUnfit(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	var broken atomic.Bool
	f.Nodes[0].SetHook(func(_ context.Context, message any) error {
		if _, probe := message.(*bookiev1.ProbeRequest); probe && broken.CompareAndSwap(false, true) {
			return status.Error(codes.Unavailable, "error reading from server: EOF")
		}
		return nil
	})
	f.write(f.create("1/1/1"), 0, 0)
	f.True(broken.Load())
}
