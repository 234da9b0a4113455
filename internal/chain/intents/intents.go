// Package intents makes sure that no ledger of a segment or log is deleted while it is in use, or leaked. An
// intent is a metadata record that says what is to happen to a ledger that no head names, or to the truncated
// start of one that a head still names.
//
// A ledger of a segment or log is created in one transaction with a creation intent. Linking the ledger to a
// head and giving it up both consume that intent, so only one of them can happen. Unlinking a ledger leaves a
// deletion intent in the same transaction. So at all times a ledger is either named by one head, or has
// one intent to create or to delete it. The Collector carries the intents out.
package intents

import (
	"context"
	"errors"
	"strings"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// giveUpTimeout bounds what a failed call spends on tidying up.
const giveUpTimeout = time.Second

// ErrCollected means that a new ledger cannot be linked, because its creation intent is gone.
var ErrCollected = errors.New("a new ledger was given up before it was linked; try again")

// CreateLedger makes a ledger together with its creation intent. The ledger's custom metadata
// has the name of its segment or log under the key tag.
func CreateLedger(ctx context.Context, client ledgerapi.Client, options ledger.CreateOptions, tag, name string) (ledgerapi.Writer, error) {
	options.Custom = map[string][]byte{tag: []byte(name)}
	options.Alongside = func(id uint64) map[string][]byte {
		return map[string][]byte{cluster.Intents.Path(id): cluster.Encode(&recordsv1.Intent{
			FormatVersion: cluster.Format1, CreatedUnixMs: time.Now().UnixMilli(),
			Kind: &recordsv1.Intent_UnlinkedLedgerId{UnlinkedLedgerId: id},
		})}
	}
	return client.Create(ctx, options)
}

// Link returns the operation that consumes a creation intent. Commit it with the head that names the ledger.
// It expects version 0, and so fails if the ledger has been given up.
func Link(ledgerID uint64) metadata.Op { return metadata.Delete(cluster.Intents.Path(ledgerID), 0) }

// IsLink reports whether op came from Link.
func IsLink(op metadata.Op) bool {
	return op.Kind == metadata.OpDelete && strings.HasPrefix(op.Path, string(cluster.Intents)+"/")
}

// scheduleDeletion turns a creation intent into a deletion intent. That raises its version, so Link fails from then on.
func scheduleDeletion(ctx context.Context, store metadata.Store, ref ledgerref.Ref) (*recordsv1.Deletion, error) {
	deletion := &recordsv1.Deletion{Links: []*chain.Link{chain.Extent(ref, 0, 0)}}
	_, err := store.Commit(ctx, metadata.Set(cluster.Intents.Path(ref.ID), chain.DeletionIntent(deletion), 0))
	return deletion, err
}

// GiveUp closes a ledger whose linking has failed, and has it deleted. If the link landed after all,
// the intent is gone and the ledger is only closed. Whatever fails here, the Collector does later.
func GiveUp(ctx context.Context, store metadata.Store, writer ledgerapi.Writer) {
	ctx, cancel := context.WithTimeout(ctx, giveUpTimeout)
	defer cancel()
	_ = writer.Close(ctx)
	_, _ = scheduleDeletion(ctx, store, writer.Ref())
}
