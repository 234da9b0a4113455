package harness

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// ZooKeeper is one real ZooKeeper server. It syncs its transaction log, as in production.
type ZooKeeper struct {
	*Process
	Address string
	config  string
}

// jars returns the directory with a Java program's jars. It fetches them with Maven, once for each version of
// the program's pom.xml. On a machine without Java or Maven the test fails; it is never skipped.
func jars(t testing.TB, program string) string {
	pom := filepath.Join(Root(), "test", "harness", program, "pom.xml")
	content, err := os.ReadFile(pom)
	require.NoError(t, err)
	dir := cacheDir(t, fmt.Sprintf("%s-%.4x", program, sha256.Sum256(content)))
	lock, complete := flock.New(filepath.Join(dir, "lock")), filepath.Join(dir, "complete")
	require.NoError(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(complete); err != nil {
		output, err := exec.CommandContext(t.Context(), "mvn", "--batch-mode", "--quiet", "--file", pom,
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory="+dir).CombinedOutput()
		require.NoError(t, err, "fetching %s needs Java and Maven:\n%s", program, output)
		require.NoError(t, os.WriteFile(complete, nil, 0o600))
	}
	return dir
}

// StartZooKeeper starts a single, empty server, and waits until it serves.
func StartZooKeeper(t testing.TB) *ZooKeeper {
	z := newZooKeeper(t)
	z.Restart(t)
	return z
}

// StartSecureZooKeeper is like StartZooKeeper, but the server also listens with TLS at the address secure,
// for clients with a certificate from ca.
func StartSecureZooKeeper(t testing.TB, ca *CA) (_ *ZooKeeper, secure string) {
	own, secure := ca.Issue("zookeeper"), Address(t)
	keyStore := WriteFile(t, filepath.Join(t.TempDir(), "both.pem"), ReadFile(t, own.Key)+ReadFile(t, own.Cert))
	host, port, _ := net.SplitHostPort(secure)
	z := newZooKeeper(t, "secureClientPortAddress="+host, "secureClientPort="+port, "ssl.keyStore.location="+keyStore, "ssl.trustStore.location="+own.CA,
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
	z.Restart(t)
	credentials, err := own.Load()
	require.NoError(t, err)
	// The JVM's first handshake is so slow that a client may time out, so make it here.
	Await(t, "ZooKeeper serves TLS", func() bool {
		conn, err := (&tls.Dialer{Config: credentials.TLS()}).DialContext(t.Context(), "tcp", secure)
		return err == nil && conn.Close() == nil
	})
	return z, secure
}

func newZooKeeper(t testing.TB, settings ...string) *ZooKeeper {
	dir := t.TempDir()
	z := &ZooKeeper{Address: Address(t), config: filepath.Join(dir, "zoo.cfg")}
	host, port, _ := net.SplitHostPort(z.Address)
	require.NoError(t, os.WriteFile(z.config, []byte(strings.Join(append(settings,
		"dataDir="+dir, "clientPortAddress="+host, "clientPort="+port, "admin.enableServer=false",
		"tickTime=250", "maxSessionTimeout=60000", "maxClientCnxns=0", "preAllocSize=1024",
	), "\n")), 0o600))
	return z
}

// Launch starts the server, on the data it had, and does not wait for it.
func (z *ZooKeeper) Launch(t testing.TB) {
	z.Process = Start(t, exec.CommandContext(t.Context(), "java", "-Xmx1g", "-Xms64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-cp", filepath.Join(jars(t, "zookeeper"), "*"), "org.apache.zookeeper.server.quorum.QuorumPeerMain", z.config))
}

// Restart starts a stopped server, and waits until it serves. In an ensemble use Launch and AwaitQuorum,
// because a server there may not serve until others run.
func (z *ZooKeeper) Restart(t testing.TB) {
	z.Launch(t)
	Await(t, "ZooKeeper serves", func() bool { return z.Exited() || z.Mode(t) != "" })
	require.False(t, z.Exited(), "ZooKeeper has exited")
}

// Wipe kills a server that is not part of an ensemble, and starts it without its data.
func (z *ZooKeeper) Wipe(t testing.TB) {
	z.Kill()
	z.ReplaceData(t, NoData)
	z.Restart(t)
}

// RollBack kills a server that is not part of an ensemble, and starts it on a copy from CopyData.
func (z *ZooKeeper) RollBack(t testing.TB, copied string) {
	z.Kill()
	z.ReplaceData(t, copied)
	z.Restart(t)
}

// CopyData copies a running server's data, and returns the copy's directory. It pauses the server meanwhile,
// so the copy is of one moment.
func (z *ZooKeeper) CopyData(t testing.TB) string {
	require.NoError(t, z.Cmd.Process.Signal(syscall.SIGSTOP))
	defer func() { _ = z.Cmd.Process.Signal(syscall.SIGCONT) }()
	return CopyDir(t, z.dataDir())
}

// NoData makes ReplaceData leave the server empty.
const NoData = ""

// ReplaceData gives a stopped server a copy from CopyData in place of its own data.
func (z *ZooKeeper) ReplaceData(t testing.TB, copied string) {
	require.NoError(t, os.RemoveAll(z.dataDir()))
	if copied != NoData {
		require.NoError(t, os.CopyFS(z.dataDir(), os.DirFS(copied)))
	}
}

func (z *ZooKeeper) dataDir() string { return filepath.Join(filepath.Dir(z.config), "version-2") }

// Mode returns "standalone", "leader" or "follower", or "" if the server does not serve.
func (z *ZooKeeper) Mode(t testing.TB) string { return z.status(t, "Mode") }

// Requests returns how many requests the server has received since it started.
func (z *ZooKeeper) Requests(t testing.TB) int64 {
	count, err := strconv.ParseInt(z.status(t, "Received"), 10, 64)
	require.NoError(t, err)
	return count
}

// status returns one field of the server's status, or "" if it does not answer.
func (z *ZooKeeper) status(t testing.TB, field string) string {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", z.Address)
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	answer, _ := io.ReadAll(conn)
	_, value, _ := strings.Cut(string(answer), field+": ")
	return strings.Split(value, "\n")[0]
}

// URL is the metadata URL of a cluster under path.
func (z *ZooKeeper) URL(path string) string { return "zk://" + z.Address + "/" + path }
