package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/daybook-storage/daybook/metadata"
)

var openACL = zk.WorldACL(zk.PermAll)

func aclFor(digest string) ([]zk.ACL, error) {
	if digest == "" {
		return openACL, nil
	}
	user, password, _ := strings.Cut(digest, ":")
	if user == "" || password == "" {
		return nil, fmt.Errorf("%w: ZooKeeper's credentials are written user:password", metadata.ErrInvalid)
	}
	return zk.DigestACL(zk.PermAll, user, password), nil
}

// logIn authenticates the session, and tries again until no disconnection happens during an attempt. The
// library repeats the password on each new connection, but remembers it only once ZooKeeper has answered. So a
// connection that was made during an attempt may be unauthenticated.
func (s *session) logIn(digest string) {
	for {
		s.mu.Lock()
		drops := s.drops
		s.mu.Unlock()
		err := s.conn.AddAuth("digest", []byte(digest))
		s.mu.Lock()
		done := err == nil && s.drops == drops && !s.ended
		if done {
			s.needsLogin = false
			s.setConnected(s.hasSession)
		}
		s.mu.Unlock()
		if done {
			return
		}
		select {
		case <-s.done:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// checkAccess waits for a connection and reads the root's ACL. ZooKeeper accepts any password at login, so
// only a read reveals a wrong one. It also refuses to use a password on a root that anyone may change.
func (s *store) checkAccess(ctx context.Context) error {
	acl, err := read(ctx, s, "/", func(current *session) ([]zk.ACL, error) {
		acl, _, err := current.conn.GetACL(s.root)
		return acl, err
	})
	open := slices.ContainsFunc(acl, func(entry zk.ACL) bool { return entry.Scheme == "world" && entry.Perms&^zk.PermRead != 0 })
	switch {
	case errors.Is(err, metadata.ErrNotFound):
		return nil
	case errors.Is(err, zk.ErrNoAuth):
		return fmt.Errorf("%w: ZooKeeper refuses access to %s; give the user and password that it was created with",
			metadata.ErrInvalid, s.root)
	case open && s.options.Digest != "":
		return fmt.Errorf("%w: anyone may change %s in ZooKeeper, so a password would protect nothing; stop the cluster, and in zkCli run "+
			"`addauth digest USER:PASSWORD` and `setAcl -R %[2]s auth::cdrwa`", metadata.ErrInvalid, s.root)
	}
	return err
}
