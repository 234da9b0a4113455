package damage

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// RecordError says that a record exists and cannot be decoded. It matches cluster.ErrBadRecord.
type RecordError struct {
	path  string
	cause error
	// newer means that the record's format version is above what this program reads, so the record may be
	// sound.
	newer bool
}

func (e *RecordError) Error() string { return e.path + ": " + e.cause.Error() }
func (e *RecordError) Unwrap() error { return e.cause }

// Record returns the error in the form that the admin service lists.
func (e *RecordError) Record() *adminv1.UndecodableRecord {
	ledgerID, _ := cluster.Ledgers.ID(e.path)
	return &adminv1.UndecodableRecord{Path: e.path, Problem: validText(e.cause.Error()), NewerFormat: e.newer, LedgerId: ledgerID}
}

// validText replaces invalid UTF-8, which a damaged record may contain and a protobuf string must not.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// ReadLedger returns a ledger's record and its version. It fails with metadata.ErrNotFound
// if there is none, and with a *RecordError if it is undecodable or malformed.
func ReadLedger(ctx context.Context, store metadata.Store, id uint64) (*recordsv1.Ledger, int64, error) {
	record := &recordsv1.Ledger{}
	version, err := read(ctx, store, cluster.Ledgers.Path(id), record)
	return record, version, err
}

// read decodes the node at path into record, and returns the node's version. Unlike cluster.Get, it fails with
// a *RecordError if the node is undecodable or is a malformed ledger, and it then still returns the version.
func read(ctx context.Context, store metadata.Store, path string, record cluster.Record) (int64, error) {
	node, err := store.Get(ctx, path)
	if err != nil {
		return 0, err
	}
	if err := cluster.Decode(node.Data, record); err != nil {
		return node.Version, &RecordError{path: path, cause: err, newer: formatOf(node.Data) > cluster.LatestFormat}
	}
	if ledger, ok := record.(*recordsv1.Ledger); ok && (cluster.Ledgers.Path(ledger.Id) != path || !protocol.IsWellFormed(ledger)) {
		return node.Version, &RecordError{path: path, cause: fmt.Errorf("%w: it is malformed", cluster.ErrBadRecord)}
	}
	return node.Version, nil
}

// formatOf returns the format version, which is field 1 of every record, or 0 if data is no protobuf message.
// It ignores what the other fields hold, because a newer format may have changed them.
func formatOf(data []byte) (version uint64) {
	for len(data) > 0 {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return 0
		}
		if number == 1 && kind == protowire.VarintType {
			_, _, tagLength := protowire.ConsumeTag(data)
			version, _ = protowire.ConsumeVarint(data[tagLength:])
		}
		data = data[length:]
	}
	return version
}

// causeOf returns the kind of damage that a failed read of a record shows. It reports false if the error says
// nothing about the record, as when the store is unreachable.
func causeOf(err error) (adminv1.DamageCause, bool) {
	undecodable, ok := errors.AsType[*RecordError](err)
	switch {
	case ok && undecodable.newer:
		return adminv1.DamageCause_DAMAGE_CAUSE_NEWER_FORMAT, true
	case ok:
		return adminv1.DamageCause_DAMAGE_CAUSE_UNDECODABLE, true
	}
	return adminv1.DamageCause_DAMAGE_CAUSE_MISSING, errors.Is(err, metadata.ErrNotFound)
}
