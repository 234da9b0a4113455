package node

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// ErrRestored ends a Process whose metadata was lost and is being restored. Start another.
var ErrRestored = errors.New("the cluster's metadata was replaced")

var errRestoring = status.Error(codes.Unavailable, "the cluster's metadata is being restored; `ledgerctl metadata restore` must finish first")

// admit keeps clients from taking a restore that is half done for an empty cluster.
func (n *Node) admit(ctx context.Context, method string) error {
	if err := n.config.Guard.Admit(ctx, method); err != nil {
		return err
	}
	if !isClosed(n.config.Restored) && !strings.HasPrefix(method, "/daybook.bookie.") && !strings.HasPrefix(method, "/daybook.gateway.") {
		return errRestoring
	}
	return nil
}

// isClosed takes nil for closed.
func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return signal == nil
	}
}

// readEra comes before the bookie joins, so that any change since shows in awaitLoss.
func (p *Process) readEra(ctx context.Context) error {
	record, err := cluster.Read(ctx, p.store)
	if errors.Is(err, cluster.ErrNoCluster) {
		return nil
	}
	if p.era = record.GetEra(); record.GetRestoring() {
		slog.Warn("the cluster's metadata is being restored; clients are refused until that is done")
		p.restored = make(chan struct{})
	}
	return err
}

// awaitCluster returns when ctx ends, or done accepts the cluster's record, which is nil if there is none.
func (p *Process) awaitCluster(ctx context.Context, done func(*recordsv1.Cluster) bool) {
	for ctx.Err() == nil {
		var record *recordsv1.Cluster
		changed, err := p.store.Watch(ctx, cluster.IdentityPath)
		if err == nil {
			record, err = cluster.Read(ctx, p.store)
		}
		if err != nil && !errors.Is(err, cluster.ErrNoCluster) {
			_ = cluster.Pause(ctx, 250*time.Millisecond)
			continue
		}
		if done(record) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// awaitLoss returns once the store no longer has the metadata that the process has worked with.
func (p *Process) awaitLoss(ctx context.Context) {
	p.awaitCluster(ctx, func(record *recordsv1.Cluster) bool {
		if record.GetId() != p.front().bookie.ClusterID() || record.Era != p.era {
			return true
		}
		if !record.Restoring && !isClosed(p.restored) {
			close(p.restored)
		}
		return false
	})
}

// awaitRestore stops the nodes without draining: all that they remember of the metadata is void.
func (p *Process) awaitRestore(ctx context.Context) error {
	slog.Error("this cluster's metadata is gone from ZooKeeper; not serving until `ledgerctl metadata restore` brings it back")
	if err := p.stopNodes(errors.New("the cluster's metadata is gone; restore it"), false); err != nil {
		return err
	}
	var restored error
	p.awaitCluster(ctx, func(record *recordsv1.Cluster) bool {
		if record.GetId() == p.front().bookie.ClusterID() {
			restored = ErrRestored
		}
		return restored != nil
	})
	return restored
}
