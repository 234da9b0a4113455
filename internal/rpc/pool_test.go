package rpc

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestFailedConnectionIsReplacedAsFarAsTheLimitAllows(t *testing.T) {
	pool, address := NewPool("", auth.Credentials{}), harness.Address(t)
	defer pool.Close()
	get := func() *grpc.ClientConn {
		conn, err := pool.Get(address)
		require.NoError(t, err)
		return conn
	}
	fail := func(conn *grpc.ClientConn) *grpc.ClientConn {
		conn.Connect()
		harness.Await(t, "the connection fails", func() bool { return conn.GetState() == connectivity.TransientFailure })
		return conn
	}
	first := fail(get())
	second := get()
	require.NotSame(t, first, second)

	pool.redials[address] = rate.NewLimiter(0, 0)
	fail(second)
	require.Same(t, second, get())

	pool.redials[address] = rate.NewLimiter(redialsPerSecond, 1)
	require.True(t, pool.redials[address].Allow())
	fresh, err := pool.GetFresh(t.Context(), address)
	require.NoError(t, err)
	require.NotSame(t, second, fresh)
}
