package ledger

import (
	"errors"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Input past these limits fails with ErrTooLarge.
const (
	// MaxEntryBytes is the largest payload of an entry, 4 MiB.
	MaxEntryBytes = entry.MaxPayload
	// MaxHeaderBytes is the largest header of an entry, 64 KiB.
	MaxHeaderBytes = entry.MaxHeader
	// MaxCustomBytes is the largest total of the keys and values in CreateOptions.Custom.
	MaxCustomBytes = 64 << 10
)

// Match these with errors.Is. Failures of the metadata store match the errors of package metadata instead.
var (
	// ErrNotFound means that the ledger does not exist. An outage is never reported this way.
	ErrNotFound = protocol.ErrNotFound
	// ErrFenced means that a client is recovering or deleting the writer's ledger, or has done so. The writer
	// has ended.
	ErrFenced = protocol.ErrFenced
	// ErrTooFewBookies means that too few bookies answer to create, write or recover a ledger. For a
	// recovery, a bookie that has lost or damaged the entry in question counts as not answering.
	ErrTooFewBookies = protocol.ErrTooFewBookies
	// ErrStorageFull accompanies ErrTooFewBookies when bookies are read-only.
	ErrStorageFull = protocol.ErrStorageFull
	// ErrUnavailable means that a read got no answer from a bookie that may have the entry, that no bookie
	// answered Open, or that the ledger's record could not be updated in time. Trying again later may work.
	ErrUnavailable = protocol.ErrUnavailable
	// ErrCorrupt means that all the bookies of an entry answered and none has a good copy, or that the ledger's
	// record is malformed.
	ErrCorrupt = protocol.ErrCorrupt
	// ErrIDReused means that the metadata has gone back in time, and two ledgers were given the same id.
	ErrIDReused = protocol.ErrIDReused
	// ErrChained means that Delete or Trim was called on a ledger that holds part of a segment or log.
	ErrChained = errors.New("ledger belongs to a segment or log; truncate or delete that instead, and the ledger goes by itself")
	// ErrTrimmed means that a read starts at an entry that Trim has removed.
	ErrTrimmed = errors.New("ledger is trimmed")
	// ErrTooLarge means that an input exceeds one of the limits above. A writer stays usable.
	ErrTooLarge = errors.New("too large")
	// ErrInvalid means that an argument or option is out of range.
	ErrInvalid = errors.New("invalid argument")
	// ErrWriterClosed is returned by an append after Writer.Close.
	ErrWriterClosed = errors.New("ledger writer is closed; create another ledger")
	// ErrClientClosed is the error of operations that are in progress when the Client is closed.
	ErrClientClosed = rpc.ErrClosed
)
