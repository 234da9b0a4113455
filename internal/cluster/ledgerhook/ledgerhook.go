// Package ledgerhook lets repair call one unexported method of package ledger.
//
// Repair needs a ledger.Reader's connections and its choice of replicas, but with rules that are unsafe for
// other programs: reads go past the LAC, and the result is in pooled memory. Go cannot export a method to one
// package only. So package ledger stores the method in a variable here when it is initialised, as grpc-go
// does with its package internal.
package ledgerhook

import "context"

// ReadEncoded reads a batch of consecutive entries, from first to at most last, and returns each in the
// encoding that bookies store. reader must be a *ledger.Reader, a type that this package cannot name because
// package ledger imports it. It differs from Reader.Read in these ways:
//
//   - It does not stop at the reader's LAC. The caller must know that last is confirmed.
//   - It waits longer before it asks a second replica, so that repair does not double the load on busy bookies.
//   - It does not verify again the checksums of entries from a bookie in this process, which has just done so.
//   - The entries are in pooled memory. release returns that memory to the pool, after which the entries must not
//     be used. If release is never called, the garbage collector frees the memory.
var ReadEncoded func(ctx context.Context, reader any, first, last int64) (encoded [][]byte, release func(), err error)
