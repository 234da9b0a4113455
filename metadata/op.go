package metadata

// AnyVersion makes an operation unconditional.
const AnyVersion = -1

// MaxCommitBytes bounds a transaction's data and paths. It stays well below
// the size at which ZooKeeper drops the connection.
const MaxCommitBytes = 768 << 10

// OpKind says what an Op does.
type OpKind int

// The kinds of Op.
const (
	OpCreate OpKind = iota + 1
	OpSet
	OpDelete
	OpCheck
)

// Op is one step of a transaction.
type Op struct {
	Kind    OpKind
	Path    string
	Data    []byte
	Version int64
	// Sequential makes a create append a ten-digit number to Path. If all children of the parent are created
	// this way, their numbers count up from 0 and skip none.
	Sequential bool
	// Owner, unless 0, makes a created node ephemeral. It must be the id of the Store's current session, or
	// the transaction fails with ErrSessionExpired.
	Owner int64
}

// Create makes a node. Its parent must exist.
func Create(path string, data []byte) Op {
	return Op{Kind: OpCreate, Path: path, Data: data}
}

// Set replaces the data of a node that is at version.
func Set(path string, data []byte, version int64) Op {
	return Op{Kind: OpSet, Path: path, Data: data, Version: version}
}

// Delete removes a childless node that is at version.
func Delete(path string, version int64) Op {
	return Op{Kind: OpDelete, Path: path, Version: version}
}

// Check fails the transaction unless the node is at version.
func Check(path string, version int64) Op {
	return Op{Kind: OpCheck, Path: path, Version: version}
}
