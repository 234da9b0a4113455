package rpc

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials"
)

func TestOnlyTheLastOfSmallPacketsWithoutTLSIsKnownToBeTheLatest(t *testing.T) {
	for name, c := range map[string]struct {
		sizes    []int
		security credentials.AuthInfo
		want     []bool
	}{
		"alone":    {[]int{1000}, nil, []bool{true}},
		"together": {[]int{1000, 1000, 1000}, nil, []bool{false, false, true}},
		"large":    {[]int{4 * packetBuffer}, nil, []bool{false}},
		"TLS":      {[]int{1000}, credentials.TLSInfo{}, []bool{false}},
	} {
		near, far := net.Pipe()
		var packets []packet
		for _, size := range c.sizes {
			packets = append(packets, packetOf(messagePacket, make([]byte, size)))
		}
		sent := make(chan error, 1)
		go func() { sent <- newPacketConn(near, nil).send(packets...) }()

		receiver := newPacketConn(far, c.security)
		var got []bool
		for range c.sizes {
			_, size, err := receiver.next()
			require.NoError(t, err)
			_, err = receiver.readBody(size)
			require.NoError(t, err)
			got = append(got, receiver.wasLatest(size))
		}
		require.NoError(t, <-sent)
		require.Equal(t, c.want, got, name)
	}
}
