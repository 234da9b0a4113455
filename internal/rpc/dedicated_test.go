package rpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/test/harness"
)

// What fakeBookie does with a read or an add depends on its ledger.
const (
	servedLedger = iota
	missingLedger
	stuckLedger
)

var storedBytes = harness.RandomBytes(1, 3*FrameBytes+52)

type fakeBookie struct {
	bookiev1.UnimplementedBookieServiceServer
	// began gets the context of each call.
	began chan context.Context
}

func newFakeBookie() fakeBookie { return fakeBookie{began: make(chan context.Context, 1000)} }

func outcomeFor(ctx context.Context, ledger uint64) error {
	switch ledger {
	case missingLedger:
		return status.Error(codes.NotFound, "no such ledger")
	case stuckLedger:
		<-ctx.Done()
	}
	return ctx.Err()
}

func (b fakeBookie) Read(ctx context.Context, request *bookiev1.ReadRequest) (*bookiev1.ReadResponse, error) {
	b.began <- ctx
	entries := append(EntryBuffer(int(request.MaxBytes)), storedBytes[:request.MaxBytes]...)
	return &bookiev1.ReadResponse{Entries: entries, AbsentBefore: request.FirstEntry}, outcomeFor(ctx, request.LedgerId)
}

func (b fakeBookie) Add(stream bookiev1.BookieService_AddServer) error {
	b.began <- stream.Context()
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		add := request.Adds[0]
		if err := outcomeFor(stream.Context(), add.LedgerId); err != nil {
			return err
		}
		if entries := bytes.Join(add.Entries, nil); !bytes.HasPrefix(storedBytes, entries) {
			return status.Error(codes.DataLoss, "other bytes")
		}
		if err := stream.Send(&bookiev1.AddResponse{Results: make([]bookiev1.AddResult, len(add.Entries))}); err != nil {
			return err
		}
	}
}

func isDedicated(call context.Context) bool {
	_, byGRPC := grpc.Method(call)
	return !byGRPC
}

type bookieServer interface {
	grpc.ServiceRegistrar
	Serve(net.Listener) error
	Stop()
}

// serveAt has a server serve the bookie at an address, and returns that with its port.
func (b fakeBookie) serveAt(t testing.TB, address string, server bookieServer) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	bookiev1.RegisterBookieServiceServer(server, b)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func (b fakeBookie) serve(t testing.TB, server bookieServer) string {
	return b.serveAt(t, "127.0.0.1:0", server)
}

func admitAll(context.Context, string) error { return nil }

func dialBookie(t *testing.T, address, clusterID string, own auth.Credentials) (bookiev1.BookieServiceClient, *Pool) {
	pool := NewPool(clusterID, own)
	t.Cleanup(pool.Close)
	conn, err := pool.Dedicated(address)
	require.NoError(t, err)
	return bookiev1.NewBookieServiceClient(conn), pool
}

// awaitIdle makes reads until the pool's one dialer has that many connections for further reads.
func (b fakeBookie) awaitIdle(t *testing.T, client bookiev1.BookieServiceClient, pool *Pool, connections int) {
	for _, d := range pool.dialers {
		for range connections {
			_, _ = client.Read(t.Context(), &bookiev1.ReadRequest{})
			require.Eventually(t, func() bool {
				d.mu.Lock()
				defer d.mu.Unlock()
				return len(d.idle) == 1
			}, time.Minute, time.Millisecond)
			defer d.giveBack(d.take(), keptTime)
		}
	}
	for range len(b.began) {
		require.False(t, isDedicated(<-b.began), "a read does not wait for a connection")
	}
}

func addOf(ledger uint64, entries ...[]byte) *bookiev1.AddRequest {
	return &bookiev1.AddRequest{Adds: []*bookiev1.Add{{LedgerId: ledger, Entries: entries}}}
}

// exchange reads and adds messages of many sizes, and ends with a call of each kind that fails.
func exchange(ctx context.Context, t *testing.T, client bookiev1.BookieServiceClient) {
	stream, err := client.Add(ctx)
	require.NoError(t, err)
	for _, size := range []int{0, 1, bulkBytes, packetBuffer - 1, packetBuffer + 1, FrameBytes, len(storedBytes)} {
		var memory Borrowed
		for _, options := range [][]grpc.CallOption{nil, {memory.Option()}} {
			response, err := client.Read(ctx, &bookiev1.ReadRequest{MaxBytes: uint32(size), FirstEntry: 7}, options...)
			require.NoError(t, err)
			require.True(t, bytes.Equal(storedBytes[:size], response.Entries), size)
			require.EqualValues(t, 7, response.AbsentBefore)
		}
		require.Equal(t, size >= bulkBytes, memory.buffer != nil)
		memory.Release()

		require.NoError(t, stream.Send(addOf(servedLedger, storedBytes[:size/3], storedBytes[size/3:size])))
		answer, err := stream.Recv()
		require.NoError(t, err)
		require.Len(t, answer.Results, 1, "the pieces arrive as one")
	}

	_, err = client.Read(ctx, &bookiev1.ReadRequest{LedgerId: missingLedger})
	require.EqualError(t, err, status.Error(codes.NotFound, "no such ledger").Error())
	// The status must arrive although the server leaves requests unread.
	for range 3 {
		_ = stream.Send(addOf(missingLedger, storedBytes))
	}
	_, err = stream.Recv()
	require.EqualError(t, err, status.Error(codes.NotFound, "no such ledger").Error())
}

// testTLS returns a server's TLS configuration, and the credentials of a client that trusts it.
func testTLS() (*tls.Config, auth.Credentials) {
	web := httptest.NewTLSServer(nil)
	web.Close()
	trusted := web.Client().Transport.(*http.Transport).TLSClientConfig
	return &tls.Config{Certificates: web.TLS.Certificates}, auth.Credentials{
		TLS: func() *tls.Config { return &tls.Config{RootCAs: trusted.RootCAs} }, Token: func() string { return "a&b=c" },
	}
}

func TestDedicatedConnectionCarriesWhatGRPCWould(t *testing.T) {
	serverTLS, own := testTLS()
	for name, c := range map[string]struct {
		server *tls.Config
		own    auth.Credentials
	}{
		"plain": {},
		"TLS":   {serverTLS, own},
	} {
		t.Run(name, func(t *testing.T) {
			type passed struct{}
			marking := func(mark string) Interceptor {
				marked := func(ctx context.Context) context.Context {
					earlier, _ := ctx.Value(passed{}).(string)
					return context.WithValue(ctx, passed{}, earlier+mark)
				}
				return Interceptor{
					Unary: func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
						return handle(marked(ctx), request)
					},
					Stream: func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
						return handle(service, streamWithContext{stream, marked(stream.Context())})
					},
				}
			}
			bookie, m := newFakeBookie(), newMeter(meterBytes, maxCalls)
			address := bookie.serve(t, newServer("ours", c.server, admitAll, m, []Interceptor{marking("1"), marking("2")}))
			client, pool := dialBookie(t, address, "ours", c.own)
			bookie.awaitIdle(t, client, pool, 1)
			for _, d := range pool.dialers {
				require.Equal(t, c.server != nil, d.idle[0].hasTLS)
			}
			exchange(ForBookie(t.Context(), "b"), t, client)

			addresses := map[string]bool{}
			for range len(bookie.began) {
				call := <-bookie.began
				require.True(t, isDedicated(call))
				require.Equal(t, "12", call.Value(passed{}))
				require.NoError(t, CheckBookie(call, "b"))
				require.Error(t, CheckBookie(call, "another"))
				remote, _ := peer.FromContext(call)
				addresses[remote.Addr.String()] = true
				if c.server != nil {
					require.True(t, remote.AuthInfo.(credentials.TLSInfo).State.HandshakeComplete)
					require.Equal(t, []string{"Bearer a&b=c"}, grpcmetadata.ValueFromIncomingContext(call, "authorization"))
				}
			}
			require.Len(t, addresses, 2, "one connection for the stream, and one for all reads")
			pool.Close()
			awaitNoConnections(t, m)
		})
	}
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func awaitNoConnections(t *testing.T, m *meter) {
	require.Eventually(t, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.conns) == 0 && m.total.Load() == 0
	}, time.Minute, time.Millisecond)
}

func TestServerThatKnowsOnlyGRPCIsCalledThatWay(t *testing.T) {
	bookie := newFakeBookie()
	client, _ := dialBookie(t, bookie.serve(t, grpc.NewServer()), "", auth.Credentials{})
	exchange(t.Context(), t, client)
}

func TestDedicatedCallsAreAdmittedLikeOthers(t *testing.T) {
	bookie := newFakeBookie()
	address := bookie.serve(t, NewServer("ours", nil, func(ctx context.Context, method string) error {
		return status.Errorf(codes.PermissionDenied, "%s %v", method, isDedicated(ctx))
	}))
	for clusterID, want := range map[string]func(method string) error{
		"ours": func(method string) error { return status.Error(codes.PermissionDenied, method+" true") },
		"theirs": func(string) error {
			return status.Error(codes.Unavailable, `this server belongs to cluster ours, not "theirs"`)
		},
	} {
		client, pool := dialBookie(t, address, clusterID, auth.Credentials{})
		bookie.awaitIdle(t, client, pool, 1)
		_, err := client.Read(t.Context(), &bookiev1.ReadRequest{})
		require.EqualError(t, err, want(bookiev1.BookieService_Read_FullMethodName).Error())

		stream, err := client.Add(t.Context())
		require.NoError(t, err)
		_ = stream.Send(addOf(servedLedger, storedBytes))
		_, err = stream.Recv()
		require.EqualError(t, err, want(bookiev1.BookieService_Add_FullMethodName).Error())
	}
	require.Empty(t, bookie.began)
}

func TestReadIsRepeatedIfItsIdleConnectionWasClosed(t *testing.T) {
	bookie, first := newFakeBookie(), NewServer("", nil, admitAll)
	address := bookie.serve(t, first)
	client, pool := dialBookie(t, address, "", auth.Credentials{})
	bookie.awaitIdle(t, client, pool, 1)

	first.dedicated.stop()
	_, err := client.Read(t.Context(), &bookiev1.ReadRequest{})
	require.NoError(t, err)
	require.False(t, isDedicated(<-bookie.began))
}

func TestConnectionHoldsOnlyItsLatestRead(t *testing.T) {
	const reads = 1000
	bookie, m := newFakeBookie(), newMeter(meterBytes, maxCalls)
	conn := sendRaw(t, bookie.serve(t, newServer("", nil, admitAll, m, nil)), "")
	headers := []byte(methodHeader + "=" + bookiev1.BookieService_Read_FullMethodName)
	for range reads {
		require.NoError(t, conn.call(packetOf(headersPacket, headers), &bookiev1.ReadRequest{}, &bookiev1.ReadResponse{}, nil))
	}
	require.EqualValues(t, len(headers), m.total.Load())
}

func TestCallsGoByGRPCPastTheLimitOfDedicatedConnections(t *testing.T) {
	bookie, server := newFakeBookie(), NewServer("", nil, admitAll)
	server.LimitDedicated(1)
	client, _ := dialBookie(t, bookie.serve(t, server), "", auth.Credentials{})
	getsDedicated := func(ctx context.Context) bool {
		_, err := client.Add(ctx)
		return err == nil && isDedicated(<-bookie.began)
	}
	first, endFirst := context.WithCancel(t.Context())
	require.True(t, getsDedicated(first))
	_, err := client.Add(t.Context())
	require.NoError(t, err)
	require.False(t, isDedicated(<-bookie.began))

	endFirst()
	require.Eventually(t, func() bool { return getsDedicated(t.Context()) }, time.Minute, 10*time.Millisecond)
}

func TestTokenIsNotSentWithoutTLS(t *testing.T) {
	pool := NewPool("", auth.Credentials{Token: func() string { return "secret" }})
	defer pool.Close()
	_, err := pool.Dedicated("127.0.0.1:1")
	require.ErrorContains(t, err, "transport level security")
}

func TestCallsEndAtBothEndsWhicheverGivesUp(t *testing.T) {
	for name, want := range map[string][]codes.Code{
		"caller": {codes.Canceled}, "pool": {codes.Unavailable, codes.Canceled}, "server": {codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bookie, m := newFakeBookie(), newMeter(meterBytes, maxCalls)
			server := newServer("", nil, admitAll, m, nil)
			client, pool := dialBookie(t, bookie.serve(t, server), "", auth.Credentials{})
			bookie.awaitIdle(t, client, pool, keptConns)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()

			const reads = 3 * keptConns
			ended := make(chan error, reads+1)
			for range reads {
				go func() {
					_, err := client.Read(ctx, &bookiev1.ReadRequest{LedgerId: stuckLedger})
					ended <- err
				}()
			}
			stream, err := client.Add(ctx)
			require.NoError(t, err)
			require.NoError(t, stream.Send(addOf(stuckLedger)))
			go func() {
				// This fills the sockets' buffers, behind which the server must still learn of the end.
				for stream.Send(addOf(stuckLedger, storedBytes)) == nil {
					continue
				}
				_, err := stream.Recv()
				ended <- err
			}()
			var calls []context.Context
			dedicated := 0
			for range reads + 1 {
				call := <-bookie.began
				calls = append(calls, call)
				if isDedicated(call) {
					dedicated++
				}
			}
			require.Equal(t, keptConns+1, dedicated)
			for _, d := range pool.dialers {
				require.Nil(t, d.take())
				d.mu.Lock()
				busy := d.busy
				d.mu.Unlock()
				require.Equal(t, keptConns, busy, "no more are dialed")
			}

			map[string]func(){"caller": cancel, "pool": pool.Close, "server": server.Stop}[name]()
			for _, call := range calls {
				require.Contains(t, want, status.Code(<-ended))
				require.Eventually(t, func() bool { return call.Err() != nil }, time.Minute, time.Millisecond)
			}
			pool.Close()
			awaitNoConnections(t, m)
		})
	}
}

func TestFailingReadsDoNotEachCostAConnection(t *testing.T) {
	bookie := newFakeBookie()
	client, _ := dialBookie(t, bookie.serve(t, NewServer("", nil, admitAll)), "", auth.Credentials{})
	began, dedicated := time.Now(), 0
	for range 200 {
		_, err := client.Read(t.Context(), &bookiev1.ReadRequest{LedgerId: missingLedger})
		require.Equal(t, codes.NotFound, status.Code(err))
		if isDedicated(<-bookie.began) {
			dedicated++
		}
	}
	require.LessOrEqual(t, dedicated, dialBurst+int(time.Since(began)/dialInterval))
}

func prefixOf(kind packetKind, size int) string {
	return string(binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(size)))
}

func rawPacket(kind packetKind, body string) string { return prefixOf(kind, len(body)) + body }

func rawHeaders(method string) string { return rawPacket(headersPacket, methodHeader+"="+method) }

// sendRaw opens a dedicated connection and sends bytes on it.
func sendRaw(t *testing.T, address, data string) *dialedConn {
	pool := NewPool("", auth.Credentials{})
	t.Cleanup(pool.Close)
	conn, err := newDialer(pool, address).dial(t.Context(), ordinaryCalls)
	require.NoError(t, err)
	_, _ = io.WriteString(conn.conn, data)
	return conn
}

func TestBadPacketsAreRefused(t *testing.T) {
	address := newFakeBookie().serve(t, NewServer("", nil, admitAll))
	add, read := rawHeaders(bookiev1.BookieService_Add_FullMethodName), rawHeaders(bookiev1.BookieService_Read_FullMethodName)
	for data, want := range map[string]codes.Code{
		rawHeaders(bookiev1.BookieService_Delete_FullMethodName): codes.Unimplemented,
		rawHeaders(""): codes.Unimplemented,
		add + prefixOf(messagePacket, maxMessageBytes+1): codes.ResourceExhausted,
		read + prefixOf(messagePacket, maxHeaderBytes+1): codes.ResourceExhausted,
		add + rawPacket(messagePacket, "\xff"):           codes.Internal,
		read + rawPacket(messagePacket, "\xff"):          codes.Internal,
		add + add:                                        codes.Internal,
		read + read:                                      codes.Internal,
		// These just lose their connections.
		rawPacket(messagePacket, ""):              codes.Unavailable,
		rawPacket(headersPacket, "%"):             codes.Unavailable,
		prefixOf(headersPacket, maxHeaderBytes+1): codes.Unavailable,
	} {
		_, err := sendRaw(t, address, data).receive(codec{}, &bookiev1.AddResponse{})
		require.Equal(t, want, status.Code(statusOfCall(t.Context(), err)), "%q", data)
	}
}

func TestDedicatedConnectionsThatTieUpTooMuchAreClosed(t *testing.T) {
	const limit, size, hogs = 3 * maxMessageBytes, maxMessageBytes, 10
	m := newMeter(limit, maxCalls)
	address := newFakeBookie().serve(t, newServer("", nil, admitAll, m, nil))
	closed := make(chan struct{}, hogs)
	var waiting sync.WaitGroup
	t.Cleanup(waiting.Wait)
	for range hogs {
		conn := sendRaw(t, address, rawHeaders(bookiev1.BookieService_Add_FullMethodName)+prefixOf(messagePacket, size))
		waiting.Go(func() {
			_, _ = conn.receive(codec{}, &bookiev1.AddResponse{})
			closed <- struct{}{}
		})
	}
	require.Eventually(t, func() bool { return len(closed) >= hogs-limit/size }, time.Minute, time.Millisecond)

	client, _ := dialBookie(t, address, "", auth.Credentials{})
	exchange(t.Context(), t, client)
}
