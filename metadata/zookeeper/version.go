package zookeeper

import (
	"errors"
	"math"

	"github.com/go-zookeeper/zk"
)

// wildcardVersion is the one version that a condition cannot name. ZooKeeper's 32-bit versions wrap, so a node
// can reach -1, but in a condition -1 means any version. Commit therefore refuses a condition on this version
// as a conflict, and when the caller reads the node again, Get moves the node on to version 0.
const wildcardVersion = math.MaxUint32

// versionOf reads a node's version as unsigned, so that it goes on rising where ZooKeeper's turns negative.
func versionOf(stat *zk.Stat) int64 { return int64(uint32(stat.Version)) }

// skipWildcardVersion moves a node from wildcardVersion to version 0 by storing the same data again, and then
// reads the node. That set cannot be conditional, so the transaction checks afterwards that the version is 0.
// If another client has changed the node first, the check fails and undoes the set.
func (s *session) skipWildcardVersion(path string, data []byte) ([]byte, *zk.Stat, error) {
	_, err := s.conn.Multi(&zk.SetDataRequest{Path: path, Data: data, Version: -1}, &zk.CheckVersionRequest{Path: path, Version: 0})
	if err != nil && !errors.Is(err, zk.ErrBadVersion) {
		return nil, nil, err
	}
	return s.conn.Get(path)
}
