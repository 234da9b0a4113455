package zookeeper

import "github.com/go-zookeeper/zk"

type watchKey struct {
	path     string
	children bool
}

// watch is shared by all callers that watch one key, because the library cannot remove a watch and abandoned ones
// would pile up. It has no goroutine, since a gateway may have tens of thousands.
type watch struct {
	fired chan struct{}
	// isSet is set once ZooKeeper has the watch. It is guarded by session.mu.
	isSet bool
}

// watch returns the channel for key, and sets a watch in ZooKeeper only if the key has none yet.
func (s *session) watch(key watchKey) (<-chan struct{}, error) {
	// The watch is registered before it is set, so that no event and no reconnection can fall between the two.
	s.mu.Lock()
	if !s.connState.connected {
		s.mu.Unlock()
		return nil, zk.ErrConnectionClosed
	}
	w := s.watches[key]
	if w == nil {
		w = &watch{fired: make(chan struct{})}
		s.watches[key] = w
	}
	isSet := w.isSet
	s.mu.Unlock()
	if isSet {
		return w.fired, nil
	}

	var err error
	if key.children {
		_, _, _, err = s.conn.ChildrenW(key.path)
	} else {
		_, _, _, err = s.conn.ExistsW(key.path)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.fire(key)
		return nil, err
	}
	w.isSet = true
	return w.fired, nil
}

// onNodeEvent fires the watches that an event of ZooKeeper has used up.
func (s *session) onNodeEvent(event zk.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Type != zk.EventNodeChildrenChanged {
		s.fire(watchKey{path: event.Path})
	}
	if event.Type == zk.EventNodeChildrenChanged || event.Type == zk.EventNodeDeleted {
		s.fire(watchKey{path: event.Path, children: true})
	}
}

// fire closes the channel of a key, if it has one. The caller holds mu.
func (s *session) fire(key watchKey) {
	if w := s.watches[key]; w != nil {
		close(w.fired)
		delete(s.watches, key)
	}
}
