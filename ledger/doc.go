// Package ledger writes and reads ledgers: append-only sequences of entries, each with one writer for life,
// replicated over an ensemble of bookies. It corresponds to BookKeeper's client, and like that it talks directly
// to the metadata store and the bookies. Daybook's logs, segments and repair are built on it.
//
// Start with [NewClient]. [Client.Create] returns a [Writer]. [Client.Open] returns a [Reader] and leaves the
// writer alone, while [Client.Recover] first fences the writer and closes the ledger. An entry is confirmed
// once an ack quorum of bookies has synced it and every earlier entry. docs/ledgers.md is the user's guide.
//
// # Where things are
//
// The protocol's decisions are made by the state machines in internal/protocol, and this package does their I/O.
// Read writer.go and driver.go first.
//
//   - driver.go runs a state machine, for writer.go, recover.go and salvage.go.
//   - reader.go and follow.go keep track of what may be read, and fetch.go gets it from the replicas.
//     landmarks.go saves a read by offset the search for its entry.
//   - create.go, info.go and delete.go handle a ledger's record, and chained.go protects the ledgers of segments
//     and logs from deletion.
//   - placement.go chooses bookies with the help of probe.go, and laggards.go has writers skip a slow one.
//   - rollover.go passes the auditor's requests to writers, and fencecheck.go shows that a writer is not fenced.
//   - peer.go and addstream.go hold the connection to one bookie.
package ledger
