// Package tier2 is the Storage API over gRPC: segments as long-term, file-like
// storage. Programs use Client, which needs only the address of one server.
package tier2

import (
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/storageledger"
)

// The values of the API.
type (
	// Handle is a plain value: it needs no closing, and is good with any Client.
	Handle = storageledger.Handle
	// Info describes a segment.
	Info = storageledger.Info
	// CreateOptions describe a new segment. The zero value takes every default.
	CreateOptions = storageledger.CreateOptions
	// AttributeUpdate sets or removes one attribute.
	AttributeUpdate = storageledger.AttributeUpdate
	// Error is a failure concerning one segment.
	Error = storageledger.Error
)

// Limits.
const (
	MaxNameBytes      = storageledger.MaxNameBytes
	MaxWriteBytes     = storageledger.MaxWriteBytes
	MaxAttributeBytes = storageledger.MaxAttributeBytes
)

// The conditions of an AttributeUpdate.
const (
	IfAbsent = storageledger.IfAbsent
	IfEqual  = storageledger.IfEqual
)

// The kinds of Error. Match them with errors.Is.
var (
	ErrNotFound           = storageledger.ErrNotFound
	ErrExists             = storageledger.ErrExists
	ErrNotOwner           = storageledger.ErrNotOwner
	ErrSealed             = storageledger.ErrSealed
	ErrTruncated          = storageledger.ErrTruncated
	ErrFailedPrecondition = storageledger.ErrFailedPrecondition
	ErrBadOffset          = storageledger.ErrBadOffset
	ErrOutOfRange         = storageledger.ErrOutOfRange
	ErrInvalidArgument    = storageledger.ErrInvalidArgument
	ErrTooLarge           = storageledger.ErrTooLarge
	ErrTooFewBookies      = storageledger.ErrTooFewBookies
	ErrStorageFull        = storageledger.ErrStorageFull
	ErrUnavailable        = storageledger.ErrUnavailable
	ErrOutcomeUnknown     = storageledger.ErrOutcomeUnknown
	ErrCorrupt            = storageledger.ErrCorrupt
	// The server does not know the caller, or the caller lacks a right.
	ErrUnauthenticated  = failure.ErrUnauthenticated
	ErrPermissionDenied = failure.ErrPermissionDenied
)

// ErrClientClosed fails calls on a closed Client.
var ErrClientClosed = rpc.ErrClosed
