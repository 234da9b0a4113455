package embedded

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/metadata"
)

const (
	formatVersion = 1
	// commitKey holds the format version and the number of the last commit.
	commitKey = "commit"
	// nodeHeader is the size of what precedes the data in a node's value: its version and nextSequence.
	nodeHeader = 16
)

var errDamaged = fmt.Errorf("%w: a record is cut short", ErrDamaged)

type node struct {
	metadata.Node
	// nextSequence is the number that the node's next sequential child gets.
	nextSequence uint64
}

// childPrefix is the key prefix of the nodes directly below parent, and of no others.
func childPrefix(parent string) string { return parent + "\x00" }
func nodeKey(p string) string          { return childPrefix(path.Dir(p)) + path.Base(p) }

func (n node) encode() []byte {
	value := binary.BigEndian.AppendUint64(nil, uint64(n.Version))
	return append(binary.BigEndian.AppendUint64(value, n.nextSequence), n.Data...)
}

// tree reads persistent and ephemeral nodes as one.
type tree struct {
	disk       pebble.Reader
	ephemerals map[string]node
}

func (t tree) get(p string) (node, error) {
	if found, ok := t.ephemerals[nodeKey(p)]; ok {
		found.Data = bytes.Clone(found.Data)
		return found, nil
	}
	value, err := getCopy(t.disk, storedKey(p))
	switch {
	case errors.Is(err, pebble.ErrNotFound) && p == "/":
		return node{}, nil
	case errors.Is(err, pebble.ErrNotFound):
		return node{}, metadata.ErrNotFound
	case err != nil:
		return node{}, err
	case len(value) < nodeHeader:
		return node{}, errDamaged
	}
	return node{
		Node:         metadata.Node{Version: int64(binary.BigEndian.Uint64(value)), Data: value[nodeHeader:]},
		nextSequence: binary.BigEndian.Uint64(value[8:]),
	}, nil
}

// storedKey is a node's key in Pebble. The root has a special key: it is its own parent, so nodeKey would list
// it among its own children.
func storedKey(p string) []byte {
	if p == "/" {
		return []byte(p)
	}
	return []byte(nodeKey(p))
}

func (t tree) children(parent string) ([]string, error) {
	prefix := childPrefix(parent)
	iter, err := t.disk.NewIter(&pebble.IterOptions{LowerBound: []byte(prefix), UpperBound: []byte(parent + "\x01")})
	if err != nil {
		return nil, err
	}
	var names []string
	for ok := iter.First(); ok; ok = iter.Next() {
		names = append(names, string(iter.Key()[len(prefix):]))
	}
	for key := range t.ephemerals {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, iter.Close()
}

func getCopy(disk pebble.Reader, key []byte) ([]byte, error) {
	value, closer, err := disk.Get(key)
	if err != nil {
		return nil, err
	}
	return bytes.Clone(value), closer.Close()
}

func readCommit(disk pebble.Reader) (uint64, error) {
	value, err := getCopy(disk, []byte(commitKey))
	switch {
	case errors.Is(err, pebble.ErrNotFound):
		return 0, nil
	case err != nil:
		return 0, err
	case len(value) > 0 && value[0] != formatVersion:
		return 0, fmt.Errorf("format version %d is newer than this program; upgrade it", value[0])
	case len(value) != 9:
		return 0, errDamaged
	}
	return binary.BigEndian.Uint64(value[1:]), nil
}

func encodeCommit(commit uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{formatVersion}, commit)
}
