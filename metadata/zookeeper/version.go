package zookeeper

import (
	"errors"
	"math"

	"github.com/go-zookeeper/zk"
)

// unnameable is the version that ZooKeeper calls -1. In a condition that means any version, so
// a condition on it is refused as a conflict, and the read that follows moves the node past it.
const unnameable = math.MaxUint32

// versionOf goes on counting where ZooKeeper's 32 bits turn negative.
func versionOf(stat *zk.Stat) int64 { return int64(uint32(stat.Version)) }

// skipUnnameable stores a node's data again, and returns the node as it is then. The
// check fails the transaction unless the node was still at that version.
func (s *session) skipUnnameable(path string, data []byte) ([]byte, *zk.Stat, error) {
	_, err := s.conn.Multi(&zk.SetDataRequest{Path: path, Data: data, Version: -1}, &zk.CheckVersionRequest{Path: path, Version: 0})
	if err != nil && !errors.Is(err, zk.ErrBadVersion) {
		return nil, nil, err
	}
	return s.conn.Get(path)
}
