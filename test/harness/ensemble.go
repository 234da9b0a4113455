package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartEnsemble starts n ZooKeeper servers as one ensemble, and waits until they have elected a leader.
func StartEnsemble(t testing.TB, n int) []*ZooKeeper {
	settings := []string{"initLimit=40", "syncLimit=8"}
	for i := range n {
		_, electionPort, _ := net.SplitHostPort(Address(t))
		settings = append(settings, fmt.Sprintf("server.%d=%s:%s", i+1, Address(t), electionPort))
	}
	servers := make([]*ZooKeeper, n)
	for i := range servers {
		servers[i] = newZooKeeper(t, settings...)
		require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(servers[i].config), "myid"), fmt.Append(nil, i+1), 0o600))
		servers[i].Launch(t)
	}
	AwaitQuorum(t, servers)
	return servers
}

// AwaitQuorum waits until every server leads or follows.
func AwaitQuorum(t testing.TB, servers []*ZooKeeper) {
	for _, z := range servers {
		Await(t, "ZooKeeper has a quorum", func() bool { return z.Mode(t) != "" })
	}
}
