package ledger

import (
	"errors"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Limits.
const (
	MaxEntryBytes  = entry.MaxPayload
	MaxHeaderBytes = entry.MaxHeader
	MaxCustomBytes = 64 << 10
)

// Match these with errors.Is. Failures of the metadata store match that package's errors.
var (
	// ErrNotFound is never the result of an outage.
	ErrNotFound = protocol.ErrNotFound
	// ErrFenced ends a writer: someone is recovering or deleting its ledger.
	ErrFenced = protocol.ErrFenced
	// ErrTooFewBookies means that too few answer to create, write or recover a ledger.
	ErrTooFewBookies = protocol.ErrTooFewBookies
	// ErrStorageFull accompanies ErrTooFewBookies when bookies are read-only.
	ErrStorageFull = protocol.ErrStorageFull
	// ErrUnavailable means that trying again later may work.
	ErrUnavailable = protocol.ErrUnavailable
	// ErrCorrupt means that every bookie answered, and none has a good copy.
	ErrCorrupt = protocol.ErrCorrupt
	// ErrIDReused means that the metadata has gone back in time, and a new ledger was given an id that another has.
	ErrIDReused = protocol.ErrIDReused
	// ErrChained refuses to delete or trim a ledger that holds part of a segment or log.
	ErrChained = errors.New("ledger belongs to a segment or log; truncate or delete that instead, and the ledger goes by itself")
	// ErrTrimmed refuses a read of entries that Trim has given up.
	ErrTrimmed = errors.New("ledger is trimmed")
	// ErrTooLarge refuses input past a limit. A writer stays usable.
	ErrTooLarge = errors.New("too large")
	// ErrInvalid refuses an argument.
	ErrInvalid = errors.New("invalid argument")
	// ErrWriterClosed refuses an append after Close.
	ErrWriterClosed = errors.New("ledger writer is closed; create another ledger")
	// ErrClientClosed fails whatever is in progress when the Client is closed.
	ErrClientClosed = rpc.ErrClosed
)
