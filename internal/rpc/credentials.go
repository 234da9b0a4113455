package rpc

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

func transportCredentials(config func() *tls.Config) credentials.TransportCredentials {
	if config == nil {
		return insecure.NewCredentials()
	}
	return currentTLS{credentials.NewTLS(nil), config}
}

// currentTLS asks for the TLS configuration at each handshake, so that a reconnection uses renewed certificates.
type currentTLS struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (c currentTLS) Clone() credentials.TransportCredentials { return c }

func (c currentTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config := c.config()
	if config != nil && config.ServerName != "" {
		authority = config.ServerName
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

// headers are sent with every call of a Pool: the cluster that the call is meant for, and the caller's token.
type headers struct {
	clusterID string
	token     func() string
}

func (h headers) RequireTransportSecurity() bool { return h.token != nil }

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h.values(), nil
}

func (h headers) values() map[string]string {
	values := map[string]string{}
	if h.clusterID != "" {
		values[clusterHeader] = h.clusterID
	}
	if h.token != nil {
		values["authorization"] = "Bearer " + h.token()
	}
	return values
}
